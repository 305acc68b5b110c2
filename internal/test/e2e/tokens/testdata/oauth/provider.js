// oidc-provider at https://auth.test, behind the test's own front. Arguments: where
// the package is installed, the socket to listen on, and the public keys that sign assertions.
const { createRequire } = require('node:module');
const crypto = require('node:crypto');

const [installed, socket, keys] = process.argv.slice(1);
const from = createRequire(installed + '/');
const jose = from('jose');

const JWT_BEARER = 'urn:ietf:params:oauth:grant-type:jwt-bearer';
const DEVICE = 'urn:ietf:params:oauth:grant-type:device_code';
const secret = 'made-up secret+with/odd:characters';
const machine = { client_secret: secret, grant_types: ['client_credentials'], response_types: [], redirect_uris: [] };
const person = { application_type: 'native', grant_types: ['authorization_code', 'refresh_token', DEVICE] };

import(from.resolve('oidc-provider')).then(({ default: Provider, errors }) => {
  const provider = new Provider('https://auth.test', {
    clients: [
      { client_id: 'machine', ...machine },
      { client_id: 'poster', ...machine, token_endpoint_auth_method: 'client_secret_post' },
      { client_id: 'signer', ...machine, grant_types: [JWT_BEARER], token_endpoint_auth_method: 'none' },
      { client_id: 'public', ...person, token_endpoint_auth_method: 'none', redirect_uris: ['http://127.0.0.1/callback'] },
      { client_id: 'fixed', ...person, client_secret: secret, application_type: 'web', redirect_uris: ['http://localhost:8976/back'] },
    ],
    scopes: ['openid', 'offline_access', 'read', 'write'],
    jwks: { keys: [crypto.generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey.export({ format: 'jwk' })] },
    // A refresh token that is sent twice ends the whole grant.
    rotateRefreshToken: true,
    issueRefreshToken: (ctx, client) => client.grantTypeAllowed('refresh_token'),
    features: {
      clientCredentials: { enabled: true },
      deviceFlow: { enabled: true },
      introspection: { enabled: true, allowedPolicy: () => true },
      registration: { enabled: true },
      revocation: { enabled: true },
      resourceIndicators: {
        getResourceServerInfo(ctx, resource) {
          if (resource !== 'https://api.test/mcp') throw new errors.InvalidTarget();
          return { scope: 'read write', audience: resource, accessTokenFormat: 'opaque' };
        },
      },
    },
  });
  provider.proxy = true;

  // The package lacks this grant, but has a way to add it. It checks the
  // client and makes the token, and jose checks the assertion.
  provider.registerGrantType(JWT_BEARER, async (ctx) => {
    await jose.jwtVerify(ctx.oidc.params.assertion, ({ kid }) => crypto.createPublicKey(JSON.parse(keys)[kid]), {
      issuer: 'signer', subject: 'robot', audience: 'https://auth.test/token', requiredClaims: ['exp', 'iat', 'jti'],
    }).catch(() => { throw new errors.InvalidGrant(); });
    const token = new provider.ClientCredentials({ client: ctx.oidc.client, scope: ctx.oidc.params.scope });
    ctx.body = { access_token: await token.save(), token_type: 'Bearer', expires_in: token.expiration, scope: token.scope };
  }, ['assertion', 'scope']);

  provider.listen(socket, () => console.log('listening'));
});
