//go:build linux

package databases

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

const redisPassword = "made-up-redis-password"

func redisPolicy(host, extra, block string) string {
	return fmt.Sprintf(`credential "cache" {
  hosts  = [%q]
  env    = "REDISCLI_AUTH"
  secret = env("DB_PASSWORD")
  %s
  redis {
    url_env = "REDIS_URL"
    %s
  }
}
`, host, extra, block)
}

// TestRedis has a server at db.test, with TLS on port 6379 and without on 6378. It lets everyone in as guest.
func TestRedis(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("redis-server", "redis-cli")
	w.NeedPython("redis")
	w.Env = append(w.Env, "DB_PASSWORD="+redisPassword)
	s := w.NewServer("db.test")
	s.Write("redis.conf", fmt.Sprintf(`port 6378
		tls-port 6379
		tls-cert-file cert.pem
		tls-key-file key.pem
		tls-auth-clients no
		save ""
		requirepass %s
		user app on >%[1]s ~* &* +@all
		user guest on nopass ~* &* +@all
	`, redisPassword))
	s.Start(w.Net.StartFar, "Ready to accept connections", "redis-server", s.Path("redis.conf"))

	redisClientsWork(w)
	redisKeepsItsPassword(w)
	redisRefusesOtherLogins(w)
	redisKeepsRepliesInOrder(w)
	redisChecksTheServer(w)
	redisIsLent(w)
}

func redisClientsWork(w *e2e.World) {
	w.Policy(redisPolicy("db.test:6379", "", ""))
	w.SearchInside(redisPassword, `
		redis-cli -h db.test set greeting hello
		redis-cli -h db.test -3 --tls --cacert "$SSL_CERT_FILE" get greeting
		REDISCLI_AUTH= redis-cli -u "$REDIS_URL" acl whoami 2>/dev/null
		head -c 20000000 /dev/zero | redis-cli -h db.test -x set large
		printf 'SET "two words" "a\\x41\\n"\r\nSTRLEN large\n' | redis-cli -h db.test --pipe | tail -n 1
		`+e2e.Python(`
import os, redis
r = redis.from_url(os.environ["REDIS_URL"])
listener = r.pubsub()
listener.subscribe("news")
next(listener.listen())
r.publish("news", "-ERR postern-refused-0")
print(r.get("two words"), len(r.get("large")), next(listener.listen())["data"], r.eval("return 7", 0))
`)).Says("OK\nhello\ndefault\nOK\nerrors: 0, replies: 2\nb'aA\\n' 20000000 b'-ERR postern-refused-0' 7\n").Omits(redisPassword)
	if e := w.WantLogged(audit.Event{Kind: audit.Login, Decision: audit.Allow, Credential: "cache"}); e.User != "default" {
		w.Errorf("the log-in was logged as %+v", e)
	}
}

func redisKeepsItsPassword(w *e2e.World) {
	for _, command := range []string{"config get requirepass", "CONFIG GET '*'", "config get port 'REQ[u]ire*'"} {
		w.Outside("REDISCLI_AUTH=$DB_PASSWORD redis-cli -h db.test -p 6378 " + command).Says(redisPassword)
		w.Inside("redis-cli -h db.test "+command).Says("NOPERM postern: blocked", "could show a password").Omits(redisPassword)
	}
	w.WantLogged(audit.Event{Kind: audit.Login, Decision: audit.Deny, Reason: audit.Leak})
	w.Inside(`redis-cli -h db.test config get 'maxmemory-p*'; redis-cli -h db.test acl list`).Says("noeviction", "NOPERM").Omits("#")

	// The Lua debugger starts reading within ECHO's argument, and would take the repeated AUTH for a string to print.
	// That string's 99 bytes end with the second ECHO.
	w.Inside(e2e.Python(`
import os, socket
s = socket.create_connection(("db.test", 6379), timeout=30)
replies, auth = s.makefile("rb"), b"AUTH %s\r\n" % os.environb[b"REDISCLI_AUTH"]
s.sendall(auth + b"SCRIPT DEBUG SYNC\r\n")
print(replies.readline(), replies.readline())
start = b"*2\r\n$4\r\neval\r\n$99\r\nreturn [["
s.sendall(b"EVAL 'return 1' 0\r\n*2\r\n$4\r\nECHO\r\n$%d\r\n" % len(start))
print(replies.readline())
s.sendall(start + b"\r\n" + auth + b"ECHO ]]-----------\r\n")
s.shutdown(socket.SHUT_WR)
print(replies.read())
`)).Says("NOPERM", "commands that postern has not seen").Omits(redisPassword)

	// The server hides postern's own AUTH from those who watch.
	w.Inside(e2e.Python(`
import os, redis
r = redis.from_url(os.environ["REDIS_URL"])
r.config_set("slowlog-log-slower-than", 0)
with r.monitor() as watcher:
	redis.from_url(os.environ["REDIS_URL"]).ping()
	print(watcher.next_command())
print(r.execute_command("SLOWLOG", "GET", 100))
`)).Succeeds().Says("AUTH (redacted)").Omits(redisPassword)
}

func redisRefusesOtherLogins(w *e2e.World) {
	w.Policy(redisPolicy("db.test:6379", "", `user = "app"`+"\n"+`databases = ["2", "3"]`))
	w.Outside(`redis-cli -h db.test -p 6378 --user guest --pass any -n 1 ping`).Says("PONG")
	w.Inside(`REDISCLI_AUTH=guess redis-cli -h db.test --user app ping; redis-cli -h db.test --user guest ping
		redis-cli -h db.test --user app -n 1 client info; env -u REDISCLI_AUTH redis-cli -h db.test ping`).Says(
		"WRONGPASS postern: blocked", "not the placeholder", `not "guest"`, `not "1"`, " db=2 ", "NOAUTH").Omits("PONG")
	for _, reason := range []audit.Reason{audit.ForeignKey, audit.WrongUser, audit.WrongDatabase} {
		w.WantLogged(audit.Event{Kind: audit.Login, Decision: audit.Deny, Reason: reason})
	}
}

func redisKeepsRepliesInOrder(w *e2e.World) {
	// Each row is a command, the start of the server's own reply, and the start of the reply through postern.
	var commands, direct, brokered []string
	for _, row := range [][3]string{
		{"AUTH app PASSWORD", "+OK", "+OK"},
		{"SELECT 3", "+OK", "+OK"},
		{"BLPOP nothing 0.05", "*-1", "*-1"},
		{"COPY a b DB 1", ":0", "-NOPERM"},
		{"MOVE a 1", ":0", "-NOPERM"},
		{"MOVE a 2", ":0", ":0"},
		{"SWAPDB 3 1", "+OK", "-NOPERM"},
		{`EVAL "return redis.call('select', 1)" 0`, "+OK", "-NOPERM"},
		{"MULTI", "+OK", "+OK"},
		{"select 1", "+QUEUED", "-NOPERM"},
		{"DISCARD", "+OK", "+OK"},
		{"CLIENT REPLY SKIP\nSELECT 1\nPING", "+PONG", "+PONG"},
		{"AUTH app PASSWORD", "+OK", "+OK"},
		{"REPLCONF listening-port 1", "+OK", "-NOPERM"},
		{"AUTH guest any", "+OK", "-NOPERM"},
		{"RESET", "+RESET", "-NOPERM"},
		{"QUIT", "+OK", "+OK"},
	} {
		commands, direct, brokered = append(commands, row[0]), append(direct, row[1]), append(brokered, row[2])
	}
	w.Write("commands", strings.Join(commands, "\n")+"\n")
	script := func(port string) string {
		return e2e.Python(`
import os, socket
s = socket.create_connection(("db.test", ` + port + `))
s.sendall(open("commands").read().replace("PASSWORD", os.environ["REDISCLI_AUTH"]).encode())
for line in s.makefile():
	print(line.split()[0])
`)
	}
	w.Outside("export REDISCLI_AUTH=$DB_PASSWORD\n" + script("6378")).Prints(strings.Join(direct, "\n"))
	w.Inside(script("6379")).Prints(strings.Join(brokered, "\n"))
}

func redisIsLent(w *e2e.World) {
	w.Policy("")
	w.Env = append(w.Env, "REDIS_URL=rediss://app:"+redisPassword+"@db.test:6379/0")
	w.Postern("lend", "redis").Succeeds().Says("at db.test:6379 as app").Omits(redisPassword)
	w.SearchInside(redisPassword, `redis-cli -u "$REDIS_URL" get greeting`).Says("hello").Omits(redisPassword)
}

func redisChecksTheServer(w *e2e.World) {
	w.Policy(redisPolicy("api.test:6379", "", ""))
	w.Inside(`redis-cli -h api.test ping`).Says("certificate").Omits("PONG")
	w.WantLogged(audit.Event{Reason: audit.Certificate})
	for _, host := range []string{"api.test:6379", "api.test:6378"} {
		w.Policy(redisPolicy(host, "insecure = true", ""))
		w.Inside(`redis-cli -u "$REDIS_URL" ping`).Says("PONG")
	}
	stale := w.Sandboxed(`redis-cli -u "$REDIS_URL" ping`)
	stale.Env = append(stale.Env, "DB_PASSWORD=made-up-old-password")
	w.Run(stale).Says("does not accept the credential's user and password").Omits("PONG", "made-up-old-password")
}

// A developer's own server has no TLS, and its URL is in the workspace's .env.
func TestRedisOnTheHostsLoopback(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("redis-server", "redis-cli")
	s := w.NewServer("db.test")
	s.Write("redis.conf", "bind 127.0.0.1\nsave \"\"\nrequirepass "+redisPassword+"\n")
	s.Start(w.Net.Start, "Ready to accept connections", "redis-server", s.Path("redis.conf"))
	w.Write(".env", "REDIS_URL=redis://default:"+redisPassword+"@localhost:6379/1\n")
	w.Postern("lend", "redis").Succeeds().Says("at localhost:6379 as default")
	w.SearchInside(redisPassword, `redis-cli ping; . ./.env; redis-cli -u "$REDIS_URL" client info`).Says("PONG", " db=1 ").Omits(redisPassword)
}
