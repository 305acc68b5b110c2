//go:build linux

package databases

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

const mysqlPassword = "made-up-mysql-password"

// mysqlSetup makes the accounts. The server would let the sandbox in as guest, and lets app do all that postern refuses.
const mysqlSetup = `FLUSH PRIVILEGES;
CREATE DATABASE shop;
CREATE DATABASE payroll;
CREATE USER guest;
CREATE USER app IDENTIFIED BY '` + mysqlPassword + `';
CREATE USER plain IDENTIFIED BY '` + mysqlPassword + `';
GRANT ALL ON *.* TO app, plain, guest;
CREATE TABLE shop.items (name LONGTEXT);
`

func mysqlPolicy(host, user, extra string) string {
	return fmt.Sprintf(`credential "shop" {
  hosts  = [%q]
  env    = "MYSQL_PWD"
  secret = env("DB_PASSWORD")
  %s
  mysql {
    user      = %q
    databases = ["shop"]
  }
}
`, host, extra, user)
}

// mysqlWorld starts MySQL or MariaDB at db.test:3306, with a certificate for that name only.
func mysqlWorld(t *testing.T, server string) *e2e.World {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need(server, "mysql", "mariadb")
	w.NeedPython("pymysql")
	w.Env = append(w.Env, "DB_PASSWORD="+mysqlPassword)
	s := w.NewServer("db.test")
	s.Write("setup.sql", mysqlSetup)
	args := []string{
		server, "--no-defaults", "--datadir=" + s.Path("data"), "--socket=" + s.Path("socket"), "--tmpdir=" + s.Path(""),
		"--innodb-buffer-pool-size=16M", "--innodb-flush-log-at-trx-commit=0", "--innodb-use-native-aio=0", "--performance-schema=0",
	}
	if server == "mysqld" {
		program, err := filepath.EvalSymlinks(filepath.Join(e2e.ToolsDir, "bin", server))
		w.Must(err)
		args = append(args, "--basedir="+filepath.Dir(filepath.Dir(program)), "--skip-log-bin", "--mysqlx=0", "--innodb-doublewrite=0", "--innodb-redo-log-capacity=64M")
		s.Prepare(strings.Join(args, " ") + " --initialize-insecure")
	} else {
		s.Prepare(`mkdir data; cd /usr/share/mysql
			{ printf '%s;\n' "CREATE DATABASE mysql" "USE mysql" "SET @auth_root_socket=NULL"; cat mysql_system_tables.sql mysql_system_tables_data.sql; } | ` +
			strings.Join(args, " ") + " --bootstrap")
	}
	s.Start(w.Net.StartFar, "ready for connections", append(args, "--init-file="+s.Path("setup.sql"), "--max-connect-errors=3", "--local-infile=1",
		"--bind-address=0.0.0.0", "--max-allowed-packet=64M", "--ssl-cert="+s.Path("cert.pem"), "--ssl-key="+s.Path("key.pem"))...)
	w.Policy(mysqlPolicy("db.test:3306", "app", ""))
	return w
}

func TestMySQL(t *testing.T) {
	w := mysqlWorld(t, "mysqld")
	mysqlStories(w)
	mysqlIsLent(w)

	// The first log-in of an account needs the password itself, which without TLS goes under the server's RSA key.
	w.Policy(mysqlPolicy("db.test:3306", "app", ""))
	w.Inside(`mysql -h db.test -u app -e "SET GLOBAL ssl_cert = 'missing', ssl_key = 'missing';
		ALTER INSTANCE RELOAD TLS NO ROLLBACK ON ERROR"`).Succeeds()
	const cipher = `mysql -h db.test -u plain -Ne "SELECT CURRENT_USER(); SHOW STATUS LIKE 'Ssl_version'"`
	w.Policy(mysqlPolicy("db.test:3306", "plain", ""))
	w.Inside(cipher).Fails().Says("does not offer TLS", "insecure = true")
	w.Policy(mysqlPolicy("db.test:3306", "plain", "insecure = true"))
	w.Inside(cipher).Prints("plain@%\nSsl_version")
}

func TestMariaDB(t *testing.T) {
	w := mysqlWorld(t, "mariadbd")
	mysqlStories(w)

	// This is the control for mysqlRefusesOtherLogins: the server does ban a machine for unfinished handshakes.
	w.Outside(e2e.Python(`
import socket
print(any(b"is blocked" in socket.create_connection(("db.test", 3306)).recv(1000) for _ in range(1000)))
`)).Prints("True")
}

func mysqlStories(w *e2e.World) {
	mysqlClientsWork(w)
	mysqlCarriesEverything(w)
	mysqlCarriesStatements(w)
	mysqlCarriesProcedures(w)
	mysqlRefusesOtherLogins(w)
	mysqlRefusesCommands(w)
	mysqlChecksTheServer(w)
}

// On MySQL, the first of these log-ins takes caching_sha2_password's full path, and the others its fast one.
func mysqlClientsWork(w *e2e.World) {
	w.SearchInside(mysqlPassword, `
		for client in "mysql --ssl-mode=DISABLED" "mysql --compress" "mysql --ssl-mode=VERIFY_IDENTITY --ssl-ca=$SSL_CERT_FILE" \
			mariadb "mariadb --compress --ssl-verify-server-cert --ssl-ca=$SSL_CERT_FILE" "mariadb --default-auth=mysql_clear_password"; do
			$client -h db.test -u app shop -Ne "SELECT CONCAT(CURRENT_USER(), ' in ', DATABASE()); SHOW STATUS LIKE 'Ssl_version'"
		done`).Says(strings.Repeat("app@% in shop\nSsl_version\tTLSv1.3\n", 6)).Omits(mysqlPassword)
	if e := w.WantLogged(audit.Event{Kind: audit.Login, Decision: audit.Allow, Credential: "shop"}); e.User != "app" || e.Database != "shop" {
		w.Errorf("the log-in was logged as %+v", e)
	}
}

const mysqlConnect = `
import os, pymysql
from pymysql.constants import CLIENT
db = pymysql.connect(host="db.test", user="app", password=os.environ["MYSQL_PWD"], database="shop", autocommit=True,
	local_infile=True, client_flag=CLIENT.MULTI_STATEMENTS)
def query(sql):
	with db.cursor() as c:
		c.execute(sql)
		rows = c.fetchall()
		while c.nextset():
			rows = c.fetchall()
		return rows
`

func mysqlCarriesEverything(w *e2e.World) {
	// The file takes more than 256 packets, so that one is numbered 0 and starts like COM_CHANGE_USER.
	w.Inside(e2e.Python(mysqlConnect+`
open("rows", "wb").write((b"\x11" * 16383 + b"\x11" * 16384 * 99 + b"\n") * 3)
print(query("SELECT NULL; LOAD DATA LOCAL INFILE 'rows' INTO TABLE items; SELECT COUNT(*) FROM items")[0][0])
for size in 2**24 - 1 - len("?SELECT ''"), 2**24 - 1 - 4, 17_000_000:
	print(query("SELECT '" + "x" * size + "'")[0][0] == "x" * size)
print(len(query("WITH RECURSIVE n (i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 600) SELECT NULL, i FROM n")))
`) + `
		mysql -h db.test -u app shop --local-infile -Ne "LOAD DATA LOCAL INFILE 'rows' INTO TABLE items; SELECT COUNT(*) FROM items"
		mariadb -h db.test -u app shop --local-infile -Ne "LOAD DATA LOCAL INFILE 'missing' INTO TABLE items" 2>/dev/null || echo no file
	`).Prints("3\nTrue\nTrue\nTrue\n600\n6\nno file")

	// At Ctrl-C, the client sends KILL QUERY with the id from its greeting, on a second connection.
	w.Inside(e2e.Python(mysqlConnect + `
import signal, subprocess, time
client = subprocess.Popen(["mariadb", "-h", "db.test", "-u", "app", "-e", "SELECT SLEEP(600) FROM shop.items"])
while not query("SELECT 1 FROM information_schema.processlist WHERE info LIKE 'SELECT SLEEP%'"):
	time.sleep(0.02)
client.send_signal(signal.SIGINT)
client.wait()
`)).Succeeds().Says("Query execution was interrupted")
}

// MariaDB's C library prepares statements and opens cursors, as PyMySQL does not.
func mysqlCarriesStatements(w *e2e.World) {
	w.Inside(e2e.Python(`
import os
from ctypes import *
lib = CDLL("libmariadb.so.3")
lib.mysql_init.restype = lib.mysql_stmt_init.restype = lib.mysql_list_fields.restype = c_void_p
db = c_void_p(lib.mysql_init(None))
lib.mysql_real_connect(db, b"db.test", b"app", os.environb[b"MYSQL_PWD"], b"shop", 3306, None, c_ulong(0))
lib.mysql_query(db, b"CREATE PROCEDURE twice() BEGIN SELECT 1; SELECT 2 UNION SELECT 3; END")
def count(sql, cursor=0):
	s, rows = c_void_p(lib.mysql_stmt_init(db)), 0
	lib.mysql_stmt_attr_set(s, 1, byref(c_ulong(cursor)))
	failed = lib.mysql_stmt_prepare(s, sql, c_ulong(len(sql))) or lib.mysql_stmt_execute(s)
	while not failed:
		while lib.mysql_stmt_field_count(s) and lib.mysql_stmt_fetch(s) == 0:
			rows += 1
		if not lib.mysql_more_results(db) & 0xff or lib.mysql_stmt_next_result(s):
			break
	lib.mysql_stmt_close(s)
	return -1 if failed else rows
three = b"SELECT 1, NULL UNION SELECT 2, 0 UNION SELECT 3, 0"
print(count(three), count(three, cursor=1), count(b"CALL twice()"), count(b"DO 1"), count(b"nonsense"), count(b"SELECT ?, ?"),
	bool(lib.mysql_list_fields(db, b"items", None)), lib.mysql_reset_connection(db), lib.mysql_ping(db), count(three))
`)).Prints("3 3 3 0 -1 -1 True 0 0 3")
}

// After a procedure has read from a cursor of its own, the server says that one is open, and sends rows all the same.
func mysqlCarriesProcedures(w *e2e.World) {
	w.Inside(e2e.Python(mysqlConnect + `
db._read_timeout = 30
query("""CREATE PROCEDURE walk() BEGIN DECLARE i INT; DECLARE c CURSOR FOR SELECT 7 UNION SELECT 8;
	OPEN c; FETCH c INTO i; SELECT i; CLOSE c; END""")
query("CALL walk()")
print(query("SELECT 1")[0][0])
`)).Prints("1")
}

func mysqlRefusesOtherLogins(w *e2e.World) {
	w.Outside(`mariadb -h db.test -u guest payroll -Ne "SELECT 1"`).Prints("1")
	w.Inside(`MYSQL_PWD=guess mysql -h db.test -u app; MYSQL_PWD= mariadb -h db.test -u guest
		mysql -h db.test -u plain; mysql -h db.test -u app payroll`).Fails().Says(
		"ERROR 1045 (28000): postern: blocked", "not the placeholder", `not "plain"`, "ERROR 1044 (42000): postern: blocked", `not "payroll"`)
	for _, reason := range []audit.Reason{audit.ForeignKey, audit.WrongUser, audit.WrongDatabase} {
		w.WantLogged(audit.Event{Kind: audit.Login, Decision: audit.Deny, Reason: reason})
	}
	// The server would have banned this machine after three unfinished handshakes.
	w.Outside(`mariadb -h db.test -u guest -Ne "SELECT 1"`).Prints("1")
}

func mysqlRefusesCommands(w *e2e.World) {
	script := e2e.Python(mysqlConnect + `
def send(command, payload):
	try:
		db._execute_command(command, payload)
		db._read_packet()
		print("passed")
	except pymysql.Error as e:
		print(e.args[0], "postern" in e.args[1])
send(2, b"shop")
send(2, b"payroll")
send(21, b"\x07\0\0\0" + bytes(13))
print(*query("SELECT CURRENT_USER(), DATABASE()")[0])
send(17, b"guest\0\0shop\0\x21\0mysql_native_password\0\0")
`)
	w.Outside("export MYSQL_PWD=$DB_PASSWORD\n" + script).Prints("passed\npassed\npassed\napp@% payroll\npassed")
	w.Inside(script).Prints("passed\n1044 True\n1227 True\napp@% shop\n1045 True")
	for _, reason := range []audit.Reason{audit.WrongDatabase, audit.Protocol, audit.WrongUser} {
		w.WantLogged(audit.Event{Kind: audit.Login, Decision: audit.Deny, Reason: reason})
	}
}

func mysqlIsLent(w *e2e.World) {
	w.Policy("")
	w.Write("~/.my.cnf", "[client]\nhost = db.test\nuser = app\npassword = '"+mysqlPassword+"' # a comment\n[mysql]\ndatabase = shop\n")
	w.Postern("lend", "mysql").Succeeds().Says("at db.test:3306 as app, to the database shop", "mysql -u app").Omits(mysqlPassword)
	w.SearchInside(mysqlPassword, `mysql -u app -Ne "SELECT CURRENT_USER()"`).Says("app@%").Omits(mysqlPassword)
	w.Postern("lend", "mysql", "--remove").Succeeds()
}

func mysqlChecksTheServer(w *e2e.World) {
	w.Policy(mysqlPolicy("api.test:3306", "app", ""))
	w.Inside(`mysql -h api.test -u app`).Fails().Says("certificate")
	w.WantLogged(audit.Event{Reason: audit.Certificate})
	w.Policy(mysqlPolicy("api.test:3306", "app", "insecure = true"))
	w.Inside(`mysql -h api.test -u app -Ne "SELECT 1"`).Prints("1")

	w.Policy(mysqlPolicy("db.test:3306", "app", ""))
	stale := w.Sandboxed(`mysql -h db.test -u app`)
	stale.Env = append(stale.Env, "DB_PASSWORD=made-up-old-password")
	w.Run(stale).Fails().Says("ERROR 1045 (28000)", "does not accept the credential's user and password")
}
