//go:build linux

package databases

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"net"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"
	"golang.org/x/net/proxy"

	"github.com/postern/postern/internal/test/e2e"
)

const (
	// pgPassword has characters that need escaping in a URL and in .pgpass.
	pgPassword = "made-up:p@ss/5f2a9c71e3"
	pgConnect  = `psql -XAtw "host=db.test user=reader dbname=shop `
	pgSettings = `environment {
  set = { PGHOST = "db.test", PGUSER = "reader", PGDATABASE = "shop" }
}
`
	pgWho = `psql -XAtwc "select current_user"`
)

// pgCredential is for the user reader and the database shop, with extra lines in the credential.
func pgCredential(host, extra string) string {
	return fmt.Sprintf(`credential "reports" {
  hosts  = [%q]
  env    = "PGPASSWORD"
  secret = file("~/password")
  %s
  postgres {
    user      = "reader"
    databases = ["shop"]
    url_env   = "DATABASE_URL"
  }
}
`, host, extra)
}

// A pgServer is a real PostgreSQL. The user postgres needs no password, so only postern stands in the way of that.
type pgServer struct{ e2e.Server }

// newPostgres starts a server with a certificate for db.test, on one side of the network.
func newPostgres(w *e2e.World, side func(*exec.Cmd) error) pgServer {
	w.Helper()
	w.Need("initdb", "postgres", "psql")
	w.AddAccounts()
	w.Write("~/password", pgPassword+"\n")
	s := pgServer{w.NewServer("db.test")}
	s.Write("hba", `local all all trust
host all postgres all trust
host replication all all trust
host all old all md5
hostssl all clear all password
hostssl all holder all cert
host all all all scram-sha-256
`)
	s.Write("clients.pem", string(w.Net.CA()))
	s.Prepare("initdb --no-sync -E UTF8 -D data -U postgres -A trust; echo ssl=on >>data/postgresql.conf")
	var cmd *exec.Cmd
	s.Start(func(c *exec.Cmd) error { cmd = c; return side(c) }, "ready to accept connections",
		"postgres", "-D", "data", "-k", s.Path(""), "-h", "0.0.0.0", "--fsync=off", "--shared_buffers=16MB", "--dynamic_shared_memory_type=mmap",
		"--hba_file="+s.Path("hba"), "--ssl_cert_file="+s.Path("cert.pem"), "--ssl_key_file="+s.Path("key.pem"), "--ssl_ca_file="+s.Path("clients.pem"))
	w.Cleanup(func() { _ = cmd.Process.Signal(syscall.SIGINT) }) // SIGTERM would wait for the clients.
	s.sql("create database shop", "create role reader login replication password '"+pgPassword+"'")
	return s
}

func (s pgServer) sql(statements ...string) string {
	s.W.Helper()
	args := []string{"psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-h", s.Path(""), "-U", "postgres"}
	for _, statement := range statements {
		args = append(args, "-c", statement)
	}
	cmd := s.Command(args...)
	cmd.Env = append(cmd.Env, "PGCLIENTENCODING=UTF8")
	return strings.TrimSpace(s.W.Run(cmd).Succeeds().Stdout)
}

// awaitSleeper waits until a client is in pg_sleep.
func (s pgServer) awaitSleeper() {
	s.W.Helper()
	s.W.Eventually("a query sleeps", func() bool { return s.sql("select count(*) from pg_stat_activity where wait_event = 'PgSleep'") != "0" })
}

// pgInstallPgx copies the test's own program into the workspace, where it runs pgxMain.
func pgInstallPgx(w *e2e.World) {
	w.Write("pgx", w.Read("/proc/self/exe"))
	w.Must(os.Chmod(w.Path("pgx"), 0o755))
}

// pgxMain connects with pgx as its first argument says, and prints the user. A second argument sends it through
// HTTP_PROXY by "connect" or "socks".
func pgxMain() {
	config, err := pgx.ParseConfig(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	if len(os.Args) > 2 {
		config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
		config.DialFunc = func(_ context.Context, _, address string) (net.Conn, error) { return pgDial(os.Args[2], address) }
	}
	conn, err := pgx.ConnectConfig(context.Background(), config)
	if err != nil {
		log.Fatal(err)
	}
	var user string
	if err := conn.QueryRow(context.Background(), "select current_user").Scan(&user); err != nil {
		log.Fatal(err)
	}
	_, secure := conn.PgConn().Conn().(*tls.Conn)
	fmt.Println(user, secure)
}

func pgDial(how, address string) (net.Conn, error) {
	door, err := url.Parse(os.Getenv("HTTP_PROXY"))
	if err != nil {
		return nil, err
	}
	if how == "socks" {
		dialer, err := proxy.SOCKS5("tcp", door.Host, nil, proxy.Direct)
		if err != nil {
			return nil, err
		}
		return dialer.Dial("tcp", address)
	}
	conn, err := net.Dial("tcp", door.Host)
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", address)
	// The server says nothing more until the client has spoken.
	_, err = conn.Read(make([]byte, 1024))
	return conn, err
}
