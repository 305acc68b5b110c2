//go:build linux

package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/testnet"
	"github.com/postern/postern/internal/util/environ"
)

// addAccounts gives both users a name and the world's home, which ssh and PostgreSQL insist on.
func (w *world) addAccounts() {
	w.net.Replace("/etc/passwd", fmt.Sprintf("root:x:0:0::%s:/bin/sh\ntester:x:%d:%[2]d::%[1]s:/bin/sh\n", w.home, testnet.UserID))
}

// A server is a directory in which real servers run, always without privileges.
type server struct {
	w   *world
	dir string
}

// newServer starts with cert.pem and key.pem for a name.
func (w *world) newServer(name string) server {
	dir, err := os.MkdirTemp("", "server")
	w.must(err)
	w.Cleanup(func() { os.RemoveAll(dir) })
	w.must(testnet.GiveToUser(dir))
	s := server{w, dir}
	certificate, key := w.net.KeyPair(name)
	s.write("cert.pem", string(certificate))
	s.write("key.pem", string(key))
	return s
}

func (s server) path(name string) string { return filepath.Join(s.dir, name) }

func (s server) write(name, text string) {
	s.w.must(os.WriteFile(s.path(name), []byte(text), 0o600))
	s.w.must(testnet.GiveToUser(s.path(name)))
}

func (s server) command(args ...string) *exec.Cmd {
	env := []string{"PATH=" + systemPath, "LANG=C"}
	program, _ := environ.LookPath(env, args[0])
	cmd := exec.Command(program, args[1:]...)
	cmd.Dir, cmd.Env = s.dir, env
	// PostgreSQL needs a signal that it can catch, to give its shared memory back.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGINT}
	testnet.AsUser(cmd)
	return cmd
}

func (s server) prepare(script string) {
	s.w.Helper()
	s.w.run(s.command("sh", "-ec", script)).succeeds()
}

// start starts a server on one side of the network, and waits until it says ready.
func (s server) start(side func(*exec.Cmd) error, ready string, args ...string) {
	s.w.Helper()
	log, err := os.CreateTemp(s.dir, "log")
	s.w.must(err)
	defer log.Close()
	cmd := s.command(args...)
	cmd.Stdout, cmd.Stderr = log, log
	s.w.must(side(cmd))
	ended := make(chan struct{})
	go func() { _ = cmd.Wait(); close(ended) }()
	s.w.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		receive(s.w, ended)
		if s.w.Failed() {
			s.w.Logf("%s said:\n%s", args[0], s.w.read(log.Name()))
		}
	})
	s.w.eventually(args[0]+" is ready", func() bool {
		select {
		case <-ended:
			s.w.Fatal(args[0] + " ended")
		default:
		}
		return strings.Contains(s.w.read(log.Name()), ready)
	})
}

func (w *world) needPython(module string) {
	w.Helper()
	if w.outside("python3 -c 'import "+module+"'").status != 0 {
		testnet.Skip(w.TB, "Python's "+module+" is not installed")
	}
}

func serveWebSocket(w *world) {
	w.needPython("websockets")
	w.newServer("ws.test").start(w.net.StartFar, "listening", "python3", "-c", w.fixture("websocket_server.py"))
}

func useWebSocket(w *world) {
	prints(python(w.fixture("websocket_client.py")), "welcome\nTrue\nTrue\n1000")(w)
}

func serveGRPC(w *world) {
	w.newServer("grpc.test").start(w.net.StartFar, "Listening", "grpc-testserver", "-q", "-p", "9000", "-cert", "cert.pem", "-key", "key.pem")
	w.net.Relay(":50051", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 9000})
}

func useGRPC(w *world) {
	const (
		grpcurl   = `grpcurl -connect-timeout 60 -v -H 'reply-with-trailers: last-word: farewell' `
		service   = " grpc.test:50051 testing.TestService/"
		trailers  = "Response trailers received:\nlast-word: farewell"
		errorBase = 64 // grpcurl adds the status code to this
	)
	w.inside(grpcurl+`-d '{"payload": {"body": "cGluZw=="}}'`+service+"UnaryCall").succeeds().says(`"body": "cGluZw=="`, trailers)

	// A call that fails at once has its status in the headers.
	w.inside(grpcurl + "-H 'fail-early: 5'" + service + "EmptyCall").exits(errorBase + 5).says("Code: NotFound")

	// Each request waits for the reply to the last, so a proxy that holds either back never finishes.
	p := w.start(w.sandboxed(grpcurl + "-H 'fail-late: 9' -d @" + service + "FullDuplexCall"))
	for i, reply := range []string{"AA==", "AAE=", "AAEC"} {
		_, err := fmt.Fprintf(p.stdin, `{"response_parameters": [{"size": %d}]}`+"\n", i+1)
		w.must(err)
		for line := ""; !strings.Contains(line, `"body": "`+reply); {
			if line, err = p.stdout.ReadString('\n'); err != nil {
				p.wait().check(false, "the reply "+reply)
				return
			}
		}
	}
	p.wait().exits(errorBase+9).says(trailers, "Code: FailedPrecondition", "Message: fail")
}

func serveSSH(w *world) {
	s := w.newServer("ssh.test")
	s.prepare("for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done")
	w.write("~/keys/id", w.read(s.path("user")))
	w.must(os.Chmod(w.path("~/keys/id"), 0o600))
	w.write("~/keys/known_hosts", "ssh.test "+w.read(s.path("host.pub")))
	s.write("config", fmt.Sprintf("HostKey %s\nAuthorizedKeysFile %s\nStrictModes no\nPidFile none\nListenAddress 0.0.0.0\n", s.path("host"), s.path("user.pub")))
	s.start(w.net.StartFar, "Server listening", "sshd", "-D", "-e", "-f", "config")
}

func useSSH(w *world) {
	w.outside("cp -p ~/keys/* .").succeeds()
	// The server's answer comes only after the client has closed its half.
	prints(`head -c 3000000 /dev/zero | ssh -i id -o UserKnownHostsFile=known_hosts -o BatchMode=yes tester@ssh.test 'wc -c; exit 7'; echo $?`, "3000000\n7")(w)
	w.logged(audit.Event{Kind: audit.Connect, Door: audit.DirectDoor, Port: 22})
}

func servePostgres(w *world) {
	s := w.newServer("db.test")
	s.prepare(`echo made-up >password
		initdb --no-sync -D far -U app --pwfile password -A scram-sha-256
		echo 'host all all all scram-sha-256' >far/pg_hba.conf
		cp -a far near`)
	for name, side := range map[string]func(*exec.Cmd) error{"far": w.net.StartFar, "near": w.net.Start} {
		s.start(side, "ready to accept connections", "postgres", "-D", name, "--cluster_name="+name, "-k", "",
			"-h", map[string]string{"far": "0.0.0.0", "near": "127.0.0.1"}[name], "--shared_buffers=1MB", "--fsync=off",
			"--dynamic_shared_memory_type=mmap", "--ssl=on", "--ssl_cert_file="+s.path("cert.pem"), "--ssl_key_file="+s.path("key.pem"))
	}
}

func usePsql(w *world) {
	query := func(connection string) string {
		return `PGPASSWORD=made-up psql -At "user=app dbname=postgres ` + connection +
			`" -c "select current_setting('cluster_name'), ssl from pg_stat_ssl where pid = pg_backend_pid()"; `
	}
	w.inside(query("host=localhost")).fails().says("Connection refused")
	w.inside(query("host=localhost sslmode=disable")+query("host=localhost sslmode=require"), "--allow", "localhost:5432").prints("near|f\nnear|t")
	w.logged(audit.Event{Kind: audit.Connect, Decision: audit.Allow, Host: "localhost", Port: 5432})

	prints(query("host=db.test sslmode=disable")+query("host=db.test")+
		query("host=db.test sslmode=verify-full sslrootcert=$SSL_CERT_FILE"), "far|f\nfar|t\nfar|t")(w)
	w.logged(audit.Event{Kind: audit.Connect, Door: audit.DirectDoor, Port: 5432})
}
