-- A replicas' database in version 1 of the format: pg_dump's output, less its comments and settings.
-- The key is made-up-key-made-up-key-made-up-key. The credentials are crm and dash of broker/testdata/v1/policy.hcl.

CREATE TABLE public.postern_entries (
    kind text NOT NULL,
    name text NOT NULL,
    sealed bytea NOT NULL,
    expires timestamp with time zone
);

CREATE TABLE public.postern_locks (
    name text NOT NULL,
    holder text NOT NULL,
    beat bigint DEFAULT 0 NOT NULL
);

CREATE TABLE public.postern_schema (
    single boolean DEFAULT true NOT NULL,
    version integer NOT NULL,
    key_id text NOT NULL,
    CONSTRAINT postern_schema_single_check CHECK (single)
);

INSERT INTO public.postern_entries VALUES ('oauth-login', 'crm', '\x01b8fd833b157fabb51e993f66ae624b10a1b12f7bcd672517a3a8caad522eef09f037cbd283fc01ac77eefe66a71cb0aa3630f60d03f729923927c3e093dd8b4ab068af707176cd2e458af69f308eddf8356817c864cb22bf0b096667570ce90a4af20c85f8c915f4b1ab34ccd29dae05fa4f95dfaf5d9377632279e6c7ae5d101428b12e10480c6f99c2851a312092cee0ee013259972980bde68b58de079c226ba195ed423d16292376c8df83b1cd366aa49a16e473187fd65a8d4549e2783b720e49989d0ffb71b96014a84b20dc35e4982b59f24393a0ac6ab715f772ca4bb0a83366defd6ab6fe721178c9ad26f35280890c0ce27bfff5faa58ad5ee02ac579c995621ae0046e156201393fa3ac81c314116136f3990bee29342c80614a45ceb2131508288e4be4355f3b6179a6a08f6fa7b533ef592742dab0e1e8d533d8fca9d875ce1a55818669b6e6f3e82c8ac3ef86f64b67b83ca34f675c3e2490b757b33415d96eeee4bdacab10c2e98e9e616b6df8d65f4a6d65cac30a4425d40b6fca1f10348c970a441d9b80a885801b8a4d884c56abed8b9de49d3a7c7812e1343848ba117110f974e803955fa59069983865e2b6aceb2fd54d36c7a22', NULL);
INSERT INTO public.postern_entries VALUES ('cookies', 'dash', '\x01d35c76b8bba9fe479881fbd7a5d54190f140d26348497353bb571a9f8d57b1f1f595d060406a87474c0deb30815f5efd5b475641ce52caaa3b583f95f25ba3eeb7dd5963468ca0cec89c16a59d0d95db24dfb81dedbd01683ce593c394729a3ea3283753c1b7656d00a0344d3e8bae76f9fe76c350338e948f4bb4553d613d286480c201e92d933b70184b9571e8221c857a6897ded2bc7c2d4396ea3344e3819845c924535fa5510f1aec6639e4012e2192642a9f30fe4aa80b5f9d3338a7576b71da571296fc6cc6d0c1447f45a6c70f04437d72747b5a735066f9b6958ba73a468adf3357e7b91b380daee8f1c5697e2d39e74bb36f094a2ea4', NULL);
INSERT INTO public.postern_entries VALUES ('ledger', 'answers', '\x019e7c64f8d4dca1340a93c7542ccf011fa9af6e9d1806752f0b57e4c78e7a6fa903f1da9006f71cf4bfdb238060777528aedbb100d47fcf4c0a57c3bf1ec4627dc169b4655d391bcae53ad00bf5e55dbc903efb470194048562e0e1c351ade12b0d1493c84c20adb849d97843d71591f5d670a2baa18f25f77234ffa65a4f2e695b4aa8e70c300b3e78951f74e60cbf518d84824152d21e314cf5c7288b8bf7a76b1de52018c9748a821c0ce3a047af5dc7e5d9839435186ecb75234b5b11f69561591b7e', NULL);

INSERT INTO public.postern_schema VALUES (true, 1, '1860bfb1005b00bae31281527d8f9373');

ALTER TABLE ONLY public.postern_entries
    ADD CONSTRAINT postern_entries_pkey PRIMARY KEY (kind, name);

ALTER TABLE ONLY public.postern_locks
    ADD CONSTRAINT postern_locks_pkey PRIMARY KEY (name);

ALTER TABLE ONLY public.postern_schema
    ADD CONSTRAINT postern_schema_pkey PRIMARY KEY (single);
