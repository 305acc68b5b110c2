//go:build linux

package clients

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

func serveWebSocket(w *e2e.World) {
	w.NeedPython("websockets")
	w.NewServer("ws.test").Start(w.Net.StartFar, "listening", "python3", "-c", fixture(w, "websocket_server.py"))
}

func useWebSocket(w *e2e.World) {
	prints(e2e.Python(fixture(w, "websocket_client.py")), "welcome\nTrue\nTrue\n1000")(w)
}

func serveGRPC(w *e2e.World) {
	w.NewServer("grpc.test").Start(w.Net.StartFar, "Listening", "grpc-testserver", "-q", "-p", "9000", "-cert", "cert.pem", "-key", "key.pem")
	w.Net.Relay(":50051", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 9000})
}

func useGRPC(w *e2e.World) {
	const (
		grpcurl   = `grpcurl -connect-timeout 60 -v -H 'reply-with-trailers: last-word: farewell' `
		service   = " grpc.test:50051 testing.TestService/"
		trailers  = "Response trailers received:\nlast-word: farewell"
		errorBase = 64 // grpcurl adds the status code to this
	)
	w.Inside(grpcurl+`-d '{"payload": {"body": "cGluZw=="}}'`+service+"UnaryCall").Succeeds().Says(`"body": "cGluZw=="`, trailers)

	// A call that fails at once has its status in the headers.
	w.Inside(grpcurl + "-H 'fail-early: 5'" + service + "EmptyCall").Exits(errorBase + 5).Says("Code: NotFound")

	// Each request waits for the reply to the last, so a proxy that holds either back never finishes.
	p := w.Start(w.Sandboxed(grpcurl + "-H 'fail-late: 9' -d @" + service + "FullDuplexCall"))
	for i, reply := range []string{"AA==", "AAE=", "AAEC"} {
		_, err := fmt.Fprintf(p.Stdin, `{"response_parameters": [{"size": %d}]}`+"\n", i+1)
		w.Must(err)
		for line := ""; !strings.Contains(line, `"body": "`+reply); {
			if line, err = p.Stdout.ReadString('\n'); err != nil {
				p.Wait().Check(false, "the reply "+reply)
				return
			}
		}
	}
	p.Wait().Exits(errorBase+9).Says(trailers, "Code: FailedPrecondition", "Message: fail")
}

func serveSSH(w *e2e.World) {
	s := w.NewServer("ssh.test")
	s.Prepare("for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done")
	w.Write("~/keys/id", w.Read(s.Path("user")))
	w.Must(os.Chmod(w.Path("~/keys/id"), 0o600))
	w.Write("~/keys/known_hosts", "ssh.test "+w.Read(s.Path("host.pub")))
	s.Write("config", fmt.Sprintf("HostKey %s\nAuthorizedKeysFile %s\nStrictModes no\nPidFile none\nListenAddress 0.0.0.0\n", s.Path("host"), s.Path("user.pub")))
	s.Start(w.Net.StartFar, "Server listening", "sshd", "-D", "-e", "-f", "config")
}

func useSSH(w *e2e.World) {
	w.Outside("cp -p ~/keys/* .").Succeeds()
	// The server's answer comes only after the client has closed its half.
	prints(`head -c 3000000 /dev/zero | ssh -i id -o UserKnownHostsFile=known_hosts -o BatchMode=yes tester@ssh.test 'wc -c; exit 7'; echo $?`, "3000000\n7")(w)
	w.WantLogged(audit.Event{Kind: audit.Connect, Door: audit.DirectDoor, Port: 22})
}

func servePostgres(w *e2e.World) {
	s := w.NewServer("db.test")
	s.Prepare(`echo made-up >password
		initdb --no-sync -D far -U app --pwfile password -A scram-sha-256
		echo 'host all all all scram-sha-256' >far/pg_hba.conf
		cp -a far near`)
	for name, side := range map[string]func(*exec.Cmd) error{"far": w.Net.StartFar, "near": w.Net.Start} {
		s.Start(side, "ready to accept connections", "postgres", "-D", name, "--cluster_name="+name, "-k", "",
			"-h", map[string]string{"far": "0.0.0.0", "near": "127.0.0.1"}[name], "--shared_buffers=1MB", "--fsync=off",
			"--dynamic_shared_memory_type=mmap", "--ssl=on", "--ssl_cert_file="+s.Path("cert.pem"), "--ssl_key_file="+s.Path("key.pem"))
	}
}

func usePsql(w *e2e.World) {
	query := func(connection string) string {
		return `PGPASSWORD=made-up psql -At "user=app dbname=postgres ` + connection +
			`" -c "select current_setting('cluster_name'), ssl from pg_stat_ssl where pid = pg_backend_pid()"; `
	}
	w.Inside(query("host=localhost")).Fails().Says("Connection refused")
	w.Inside(query("host=localhost sslmode=disable")+query("host=localhost sslmode=require"), "--allow", "localhost:5432").Prints("near|f\nnear|t")
	w.WantLogged(audit.Event{Kind: audit.Connect, Decision: audit.Allow, Host: "localhost", Port: 5432})

	prints(query("host=db.test sslmode=disable")+query("host=db.test")+
		query("host=db.test sslmode=verify-full sslrootcert=$SSL_CERT_FILE"), "far|f\nfar|t\nfar|t")(w)
	w.WantLogged(audit.Event{Kind: audit.Connect, Door: audit.DirectDoor, Port: 5432})
}
