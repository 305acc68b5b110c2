//go:build linux

package databases

import (
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testca"
	"github.com/postern/postern/internal/test/testnet"
)

// pgStory runs a subtest as a new user of the server's network.
func pgStory(t *testing.T, s pgServer, name string, story func(*e2e.World)) {
	t.Run(name, func(t *testing.T) {
		w, parent := e2e.WorldOn(s.W.Net, t, false), s.W.TB
		s.W.TB = t
		defer func() { s.W.TB = parent }()
		w.Write("~/password", pgPassword+"\n")
		w.Policy(pgCredential("db.test:5432", "") + pgSettings)
		story(w)
	})
}

func TestPostgresClients(t *testing.T) {
	t.Parallel()
	first := e2e.NewWorld(t, false)
	s := newPostgres(first, first.Net.StartFar)

	pgStory(t, s, "psql works in every sslmode, and no password is inside", func(w *e2e.World) {
		script := `psql -XAtw "$DATABASE_URL" -c 'select ssl from pg_stat_ssl where pid = pg_backend_pid()'`
		for _, mode := range []string{"disable", "allow", "prefer", "require", "verify-ca", "verify-full", "verify-full channel_binding=require"} {
			script += "\n" + pgConnect + "sslmode=" + mode + `" -c 'select current_user'`
		}
		w.SearchInside(pgPassword+"\t"+url.QueryEscape(pgPassword), script).Prints("t\n" + strings.Repeat("reader\n", 7) + "searched everywhere")
		e := w.WantLogged(audit.Event{Kind: audit.Login, Decision: audit.Allow, Door: audit.DirectDoor, Host: "db.test", Credential: "reports"})
		if e.User != "reader" || e.Database != "shop" || e.Type != "postgres" {
			w.Errorf("the log-in was logged as %+v", e)
		}
		w.Postern("log").Says("login", "postgres reader@db.test:5432/shop").Omits(pgPassword)
		w.Postern("explain", "db.test:5432").Succeeds().Says(`credential "reports" logs in to postgres as reader, for shop`)
		w.Postern("rules").Says("postgres as reader; databases shop")
		w.Postern("check").Succeeds().Omits("HTTP")
	})

	pgStory(t, s, "pgx works directly, with direct TLS, by CONNECT and by SOCKS", func(w *e2e.World) {
		pgInstallPgx(w)
		w.Inside(`./pgx "$DATABASE_URL?sslmode=disable"; ./pgx "$DATABASE_URL?sslmode=verify-full&channel_binding=require"
			./pgx "$DATABASE_URL?sslmode=verify-full&sslnegotiation=direct&max_protocol_version=3.2"
			./pgx "$DATABASE_URL" connect; ./pgx "$DATABASE_URL" socks`).Prints("reader false" + strings.Repeat("\nreader true", 4))
		w.WantLogged(audit.Event{Kind: audit.Login, Decision: audit.Allow, Door: audit.ProxyDoor})
	})

	pgStory(t, s, "node-postgres works", func(w *e2e.World) {
		const module = e2e.ToolsDir + "/node-postgres/node_modules/pg"
		if _, err := os.Stat(module); err != nil {
			testnet.Skip(w.TB, "node-postgres is not installed")
		}
		w.Write("app.js", `const { Client } = require("`+module+`");
			(async () => {
				const secure = process.env.DATABASE_URL + "?sslmode=verify-full";
				for (const config of [{}, { connectionString: secure }, { connectionString: secure, enableChannelBinding: true }, { user: "postgres" }]) {
					const client = new Client(config);
					await client.connect().then(() => client.query("select current_user")).then((r) => console.log(r.rows[0].current_user), (e) => console.log(e.code));
					await client.end();
				}
			})();`)
		w.Inside("node app.js").Prints("reader\nreader\nreader\n28000")
	})

	pgStory(t, s, "the user's own URL gets the placeholder, in a variable and in .env", func(w *e2e.World) {
		own := "postgres://" + url.UserPassword("reader", pgPassword).String() + "@db.test/shop?application_name=mine"
		w.Env = append(w.Env, "REPORTS_URL="+own)
		w.Write(".env", "SHOP_URL='"+own+"'\n")
		w.Policy(pgCredential("db.test:5432", "") + `environment { pass = ["REPORTS_URL"] }`)
		w.SearchInside("5f2a9c71e3", `unset PGPASSWORD; . ./.env
			for u in "$REPORTS_URL" "$SHOP_URL" "$1"; do psql -XAtw "$u" -c 'show application_name'; done`, own).Prints("mine\nmine\nmine\nsearched everywhere")
	})

	pgStory(t, s, "a query can be cancelled", func(w *e2e.World) {
		p := w.Start(w.Sandboxed(`exec 3<&0; (read _ <&3; kill -INT $$) & exec psql -XAtwc 'select pg_sleep(600)'`))
		s.awaitSleeper()
		p.Proceed()
		p.Wait().Says("canceling statement due to user request")
	})

	pgStory(t, s, "older methods and a password beyond ASCII work", func(w *e2e.World) {
		const password = "ﬁne\u00a0pässword"
		s.sql("create role clear login password '"+password+"'", "create role wide login password '"+password+"'",
			"set password_encryption = md5", "create role old login password '"+password+"'")
		w.Write("~/password", password)
		policy := pgSettings
		for _, user := range []string{"old", "clear", "wide"} {
			policy += strings.NewReplacer(`"reader"`, `"`+user+`"`, "reports", user).Replace(pgCredential("db.test:5432", ""))
		}
		w.Policy(policy)
		w.Inside("for user in old clear wide; do PGUSER=$user " + pgWho + "; done").Prints("old\nclear\nwide")
	})

	pgStory(t, s, "a server at a private address works, by name and by address", func(w *e2e.World) {
		w.Net.Name("db.test", "10.0.0.7")
		defer w.Net.Name("db.test", testnet.OriginAddr.String())
		w.Inside(pgWho).Fails().Says("private address")
		w.Policy(pgCredential("db.test:5432", `addresses = ["10.0.0.7"]`) + pgSettings)
		w.Inside(pgWho).Prints("reader")
		w.Policy(pgCredential("10.0.0.7:5432", `tls_server_name = "db.test"`) + pgSettings)
		w.Inside("PGHOST=10.0.0.7 " + pgWho).Prints("reader")
	})

	pgStory(t, s, "a client certificate logs in with no password", func(w *e2e.World) {
		ca := testca.New()
		pair := ca.Client("holder", e2e.Timeout*10)
		s.Write("clients.pem", ca.Certificate)
		s.sql("create role holder login", "select pg_reload_conf()")
		w.Write("~/client.pem", pair.Certificate+pair.Key)
		w.Policy(strings.NewReplacer(`"reader"`, `"holder"`, `secret = file("~/password")`, `certificate = file("~/client.pem")`).
			Replace(pgCredential("db.test:5432", "") + pgSettings))
		w.Eventually("the server has the new CA", func() bool { return w.Inside(pgWho).Stdout == "holder\n" })
	})

	pgStory(t, s, "it works through serve and attach", func(w *e2e.World) {
		w.Need("unshare")
		w.Write("~/gate/.keep", "")
		gate := w.Start(w.Command(e2e.Binary(), "serve", "--socket", w.Path("~/gate/door")))
		w.Eventually("serve listens", func() bool { _, err := os.Stat(w.Path("~/gate/door.ca.pem")); return err == nil })
		w.Run(w.Command("unshare", "-Urnmp", "--kill-child", "--mount-proc", e2e.Binary(), "attach", "--socket", w.Path("~/gate/door"), "--", "sh", "-c",
			`psql -XAtw "$DATABASE_URL?sslmode=verify-full&sslrootcert=$SSL_CERT_FILE" -c 'select current_user'`)).Prints("reader")
		w.Must(gate.Cmd.Process.Signal(syscall.SIGTERM))
		gate.Wait().Succeeds()
	})

	pgStory(t, s, "lend finds the log-in wherever it is", func(w *e2e.World) {
		w.Policy("")
		base := w.Env
		w.Postern("lend", "postgres").Fails().Says("found no log-in to PostgreSQL")
		own := "postgresql://" + url.UserPassword("reader", pgPassword).String() + "@db.test/shop"
		for _, c := range []struct{ from, env, file, text string }{
			{"the PG variables", "PGHOST=db.test PGUSER=reader PGDATABASE=shop PGPASSWORD=" + pgPassword, "~/unused", ""},
			{"DATABASE_URL", "DATABASE_URL=" + own, "~/unused", ""},
			{"~/.pgpass", "", "~/.pgpass", "# mine\r\ndb.test:5432:shop:reader:" + strings.ReplaceAll(pgPassword, ":", `\:`) + "\r\n"},
			{"the service shop", "PGSERVICE=shop", "~/.pg_service.conf", "[other]\npassword=no\n[shop]\nhost=db.test\nuser=reader\ndbname=shop\npassword=" + pgPassword},
			{"the workspace's .env", "", ".env", "DATABASE_URL=" + own + "\n"},
		} {
			w.Env = slices.Concat(base, strings.Fields(c.env))
			w.Write(c.file, c.text)
			w.Postern("lend", "postgres").Succeeds().Says("at db.test:5432 as reader, to the database shop", c.from).Omits("5f2a9c71e3")
			w.SearchInside("5f2a9c71e3", pgWho+`; [ ! -e .env ] || . ./.env; PGPASSWORD= psql -XAtw "$DATABASE_URL" -c 'select 1'`).Prints("reader\n1\nsearched everywhere")
			w.Must(os.Remove(w.Path(c.file)))
		}
		w.Postern("lend", "postgres", "--remove").Succeeds()
		w.Inside(pgConnect + `" -c 'select 1'`).Fails()
	})
}

func TestPostgresRefusals(t *testing.T) {
	t.Parallel()
	first := e2e.NewWorld(t, false)
	s := newPostgres(first, first.Net.StartFar)
	const tunnel = "allow \"db\" {\nhosts = [\"db.test:5432\"]\nprotocol = \"tcp\"\n}\n"
	const asAdmin = "PGUSER=postgres " + pgWho

	pgStory(t, s, "another password, user, database or kind of connection", func(w *e2e.World) {
		w.Inside("PGPASSWORD=wrong "+pgWho+"\n"+asAdmin+"\nPGDATABASE=postgres "+pgWho+"\n"+
			pgConnect+`replication=database" -c IDENTIFY_SYSTEM`+"\n"+pgConnect+`" -c '\connect postgres'`).Prints("").Says(
			"FATAL:  postern: blocked reader@db.test:5432/shop: its password is not the placeholder of credential.reports",
			`is for the user reader, not "postgres"`, `is for the database shop, not "postgres"`, "a replication connection")
		for _, reason := range []audit.Reason{audit.ForeignKey, audit.WrongUser, audit.WrongDatabase, audit.Protocol} {
			w.WantLogged(audit.Event{Kind: audit.Login, Decision: audit.Deny, Reason: reason, Rule: "credential.reports"})
		}
	})

	pgStory(t, s, "no rule and no mode leads round the credential", func(w *e2e.World) {
		w.Policy(tunnel + pgSettings)
		w.Inside(asAdmin).Prints("postgres") // The control: the server asks for no password.
		for _, credential := range []string{pgCredential("db.test:5432", ""), pgCredential("db.test:5432", `expires = "2020-01-01"`)} {
			w.Policy("mode = \"monitor\"\n" + tunnel + pgSettings + credential)
			w.Inside(asAdmin + "; curl -sS http://db.test:5432/").Says("carries only log-ins to postgres")
			w.Inside(asAdmin).Fails().Prints("")
		}
	})

	pgStory(t, s, "deny and ask rules apply", func(w *e2e.World) {
		policy := pgCredential("db.test:5432", "") + pgSettings
		w.Policy(policy + `deny "db" { hosts = ["db.test:5432"] }`)
		w.Inside(pgWho).Fails().Says("deny.db forbids it")
		w.Policy(policy + `ask "db" { hosts = ["db.test"] }`)
		p := w.Start(w.Sandboxed(pgWho))
		w.Postern("approve", w.AwaitQuestion(1).ID).Succeeds()
		p.Wait().Prints("reader")
	})

	pgStory(t, s, "the server's certificate is checked", func(w *e2e.World) {
		const who = "PGHOST=other.test " + pgWho
		w.Policy(pgCredential("other.test:5432", "") + pgSettings)
		w.Inside(who).Fails().Says("its certificate is not valid", "ca_files")
		w.WantLogged(audit.Event{Kind: audit.Result, Reason: audit.Certificate})
		w.Policy(pgCredential("other.test:5432", `tls_server_name = "db.test"`) + pgSettings)
		w.Inside(who).Prints("reader")

		w.Write("~/ca.pem", testca.New().Certificate)
		w.Policy(pgCredential("db.test:5432", `ca_files = ["~/ca.pem"]`) + pgSettings)
		w.Inside(pgWho).Fails().Says("unknown authority")
		w.Write("~/ca.pem", string(w.Net.CA()))
		w.Env = append(w.Env, "SSL_CERT_FILE=")
		w.Inside(pgWho).Prints("reader")
	})

	pgStory(t, s, "a role that may only read can't write, but can change its password", func(w *e2e.World) {
		s.sql(`\connect shop`, "create table orders as select 7 as id", "grant select on all tables in schema public to reader", "alter role reader noreplication")
		defer s.sql("alter role reader password '" + pgPassword + "'")
		w.Inside(`psql -XAtw -c 'select id from orders' -c 'delete from orders' -c 'set session authorization postgres' -c "alter role reader password 'x'"`).
			Prints("7\nALTER ROLE").Says("permission denied for table orders", "permission denied to set session authorization")
	})

	pgStory(t, s, "options give no other role, and only the credential's route", func(w *e2e.World) {
		w.Inside(`for o in role=postgres session_authorization=postgres replication=database cluster=theirs; do PGOPTIONS="-c $o" `+pgWho+"; done").
			Prints("").Says("permission denied to set role", `"cluster=theirs" could lead the password`)
		// PostgreSQL has no routes, so its complaint shows that this one has reached it.
		w.Policy("")
		w.Env = append(w.Env, "DATABASE_URL=postgres://"+url.UserPassword("reader", pgPassword).String()+"@db.test/shop?options=--cluster%3Dmine")
		w.Postern("lend", "postgres").Succeeds()
		for _, script := range []string{pgWho, `psql -XAtw "$DATABASE_URL"`} {
			w.Inside(script).Says(`unrecognized configuration parameter "cluster"`)
		}
		w.Inside("PGOPTIONS=--cluster=theirs " + pgWho).Says("could lead the password")
	})

	pgStory(t, s, "a URL that now names another server gives no password", func(w *e2e.World) {
		for host, want := range map[string]string{"db.test": "reader", "production.test": ""} {
			w.Write("~/password", "postgres://"+url.UserPassword("reader", pgPassword).String()+"@"+host+"/shop")
			if result := w.Inside(pgWho).Prints(want); want == "" {
				result.Says("is for a host or port that credential.reports does not name")
			}
		}
	})

	pgStory(t, s, "a wrong secret is reported", func(w *e2e.World) {
		w.Write("~/password", "made-up-and-out-of-date")
		w.Inside(pgWho).Fails().Says("it refused the credential's password").Omits("out-of-date")
	})

	pgStory(t, s, "a reload ends only the sessions that it no longer allows", func(w *e2e.World) {
		policy := pgCredential("db.test:5432", "") + pgSettings
		reload := func(databases string) {
			w.Policy(strings.Replace(policy, `["shop"]`, databases, 1))
			w.Postern("allow", "docs.test").Succeeds().Says("1 run reloaded")
		}
		p := w.Start(w.Sandboxed(`psql -XAtwc 'select pg_sleep(600)'; PGDATABASE=postgres ` + pgWho))
		s.awaitSleeper()
		reload(`["shop", "postgres"]`)
		if lines, _ := e2e.RefusalsIn(w.Events(), audit.Expired); lines > 0 {
			w.Error("a wider credential ended the session")
		}
		reload(`["postgres"]`)
		p.Wait().Prints("reader").Says("credential.reports is no longer for this log-in")
	})

	pgStory(t, s, "SCRAM works whatever signs the server's certificate", func(w *e2e.World) {
		w.Need("openssl")
		w.Policy(pgCredential("db.test:5432", "insecure = true") + pgSettings)
		s.Prepare("openssl genrsa -out rsa 2048; openssl ecparam -genkey -name prime256v1 -out ec; openssl genpkey -algorithm ed25519 -out ed")
		for _, how := range []string{"rsa -sha384", "rsa -sha512", "rsa -sha384 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest", "ec -sha384", "ec -sha512", "ed"} {
			s.Prepare("openssl req -x509 -subj /CN=db.test -out cert.pem -key " + how + "; cp " + strings.Fields(how)[0] + " key.pem")
			loaded := s.sql("select pg_conf_load_time()")
			s.sql("select pg_reload_conf()")
			w.Eventually("the server has reloaded", func() bool { return s.sql("select pg_conf_load_time()") != loaded })
			if result := w.Inside(pgWho); result.Stdout != "reader\n" {
				w.Errorf("with %s: %s", how, result.Stderr)
			}
		}
	})

	pgStory(t, s, "a server without TLS needs insecure", func(w *e2e.World) {
		s.sql("alter system set ssl = off", "select pg_reload_conf()")
		w.Eventually("TLS is off", func() bool { return s.sql("show ssl") == "off" })
		w.Inside(pgWho).Fails().Says("does not offer TLS", "insecure = true")
		w.Policy(pgCredential("db.test:5432", "insecure = true") + pgSettings)
		w.Inside(pgWho).Prints("reader")
	})
}

func TestNoPasswordGoesToAnExposedPort(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("psql", "python3")
	w.Write("~/password", pgPassword)
	// This server has no TLS, asks for the password in clear, and prints what it gets.
	w.Write("server.py", `import socket, sys
server = socket.create_server(("127.0.0.1", 3000))
open("ready", "w").close()
client, _ = server.accept()
for reply in b"N", b"R\0\0\0\x08\0\0\0\x03":
    if client.recv(1000):
        client.send(reply)
print("got", client.recv(1000))
`)
	other := w.Start(w.Sandboxed("python3 server.py", "--expose", "5432:3000"))
	w.Eventually("the server listens", func() bool { _, err := os.Stat(w.Path("ready")); return err == nil })
	w.Policy(pgCredential("localhost:5432", ""))
	result := w.Inside(`psql -XAtw "$DATABASE_URL"`)
	other.Wait().Says("got").Omits(pgPassword)
	result.Fails().Says("a sandbox has exposed that port")
}

func TestTheWayToADatabaseInDotenvAndBack(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("psql")
	w.Write(".env", "DATABASE_URL=postgres://reader:made-up-5f2a9c71e3@db.test/shop\n")
	w.Write("charts/shop/Chart.yaml", "")
	w.Postern("init").Says("postern lend postgres", "postern lend kubernetes").Omits("mysql", "redis")
	w.Inside("psql -w -h db.test").Says("postern lend postgres")
	live := w.Start(w.Sandboxed("touch up; until [ -e stop ]; do sleep .1; done"))
	w.Eventually("the run is up", func() bool { _, err := os.Stat(w.Path("up")); return err == nil })
	w.Postern("lend", "postgres").Succeeds().Says(".env gets its placeholder only when a run starts")
	w.Write("stop", "")
	live.Wait().Succeeds()
	w.Postern("explain", "db.test:5432").Says("logs in to postgres as reader, for shop")
	w.Must(os.Remove(w.Path(".env")))
	w.Inside("true").Exits(125).Says(".env, which is missing", "postern rules")
	w.Postern("rules").Says("postern lend postgres")
	w.Postern("lend", "postgres", "--remove").Succeeds()
	w.Inside("true").Succeeds()
}

func TestPostgresOnTheHostsLoopback(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	newPostgres(w, w.Net.Start) // Its certificate is for another name, like the one that Debian makes.
	pgInstallPgx(w)
	w.Policy(pgCredential("localhost:5432", "") + pgSettings + `allow "db" { hosts = ["127.0.0.1:5432"] }`)
	w.Inside(`psql -XAtw "$DATABASE_URL?sslmode=verify-full" -c 'select current_user'; PGHOST=127.0.0.1 ` + pgWho + `
		./pgx "host=127.0.0.1 user=postgres" connect`).Prints("reader\nreader").Says(`is for the user reader, not "postgres"`)
}
