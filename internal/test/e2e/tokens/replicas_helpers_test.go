//go:build linux

package tokens

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

const (
	databasePassword = "made-up-database-password"
	databaseKey      = "made-up-key-made-up-key-made-up-key"
	databaseURL      = "postgres://app:" + databasePassword + "@127.0.0.1:5432/postgres"
	databaseBlock    = "database {\nurl = env(\"DATABASE_URL\")\nkey = env(\"DATABASE_KEY\")\n}\n"
)

// A postgres is a real server beside the programs.
type postgres struct {
	e2e.Server
	cmd *exec.Cmd
}

func newPostgres(w *e2e.World) *postgres {
	w.Helper()
	w.Need("initdb", "postgres", "psql")
	w.AddAccounts()
	db := &postgres{Server: w.NewServer("db.test")}
	db.Prepare("echo " + databasePassword + " >password; initdb --no-sync -D data -U app --pwfile password -A scram-sha-256")
	w.Env = append(w.Env, "DATABASE_URL="+databaseURL, "DATABASE_KEY="+databaseKey)
	db.up()
	return db
}

func (db *postgres) up() {
	db.W.Helper()
	db.Start(func(cmd *exec.Cmd) error { db.cmd = cmd; return db.W.Net.Start(cmd) }, "ready to accept connections",
		"postgres", "-D", "data", "-k", "", "-h", "127.0.0.1", "--shared_buffers=1MB", "--fsync=off", "--dynamic_shared_memory_type=mmap",
		"--ssl=on", "--ssl_cert_file="+db.Path("cert.pem"), "--ssl_key_file="+db.Path("key.pem"))
	// SIGTERM would wait for the clients.
	db.W.Cleanup(func() { _ = db.cmd.Process.Signal(syscall.SIGINT) })
}

// crash stops the server with no checkpoint and no goodbye.
func (db *postgres) crash() {
	db.W.Helper()
	db.W.Must(db.cmd.Process.Signal(syscall.SIGQUIT))
	db.W.Eventually("PostgreSQL has ended", func() bool { return db.cmd.Process.Signal(syscall.Signal(0)) != nil })
}

func (db *postgres) sql(statement string) string {
	db.W.Helper()
	return strings.TrimSpace(db.W.Run(db.Command("psql", "-XAtq", databaseURL, "-c", statement)).Succeeds().Stdout)
}

// A wire leads to the database, and can be made to carry nothing, as in a partition.
type wire struct {
	url  string
	gate sync.RWMutex
}

func newWire(w *e2e.World) *wire {
	l := w.Net.ListenNear("tcp", "127.0.0.1:0")
	line := &wire{url: strings.Replace(databaseURL, "127.0.0.1:5432", l.Addr().String(), 1)}
	relayNear(w, l, "127.0.0.1:5432", &line.gate)
	return line
}

func (line *wire) cut(w *e2e.World) (mend func()) {
	line.gate.Lock()
	mend = sync.OnceFunc(line.gate.Unlock)
	w.Cleanup(mend)
	return mend
}

// relayNear joins l's connections to an address. No byte passes while gate is locked.
func relayNear(w *e2e.World, l net.Listener, address string, gate *sync.RWMutex) {
	carry := func(to, from net.Conn) {
		defer to.Close()
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			gate.RLock()
			_, _ = to.Write(buffer[:n])
			if gate.RUnlock(); err != nil {
				return
			}
		}
	}
	done := make(chan struct{})
	w.Cleanup(func() { l.Close(); <-done })
	go func() {
		defer close(done)
		for {
			near, err := l.Accept()
			if err != nil {
				return
			}
			if far, err := w.Net.DialNear(address); err != nil {
				near.Close()
			} else {
				go carry(near, far)
				go carry(far, near)
			}
		}
	}()
}

// twoClients are a and b, each known by its certificate, with rules of its own.
func twoClients(a, b string) string {
	const block = "client %[1]q {\ncertificate {\nnames = [%[1]q]\n}\n%[2]s\n}\n"
	return fmt.Sprintf(block, "a", a) + fmt.Sprintf(block, "b", b)
}

func makeReplicaKeys(w *e2e.World) {
	w.Helper()
	w.Write("~/keys/.keep", "")
	w.Outside(fmt.Sprintf(`cd ~/keys; ca() { %s ca "$@" --dir ~/keys/ca; }
		ca init && ca server 127.0.0.1 postern.postern.svc && ca client a --out a && ca client b --out b`, e2e.Binary())).Succeeds()
}

// A runningReplica is a gateway with a state directory of its own, as on a machine of its own.
type runningReplica struct {
	w                  *e2e.World
	cmd                *exec.Cmd
	ended              chan struct{}
	state, output, log string
	address            string
	clients            map[string]*http.Client
}

// beginReplica does not wait for it to listen.
func beginReplica(w *e2e.World, env ...string) *runningReplica {
	w.Helper()
	return beginServing(w, []string{"serve", "--listen", "127.0.0.1:0", "--ca", w.Path("~/keys/ca"), "--drain", "1s", "--policy", w.Path(e2e.UserPolicy)}, env)
}

func beginServing(w *e2e.World, args, env []string) *runningReplica {
	w.Helper()
	dir, err := os.MkdirTemp(w.Dir, "replica")
	w.Must(err)
	w.Chown(dir)
	r := &runningReplica{w: w, ended: make(chan struct{}), state: "XDG_STATE_HOME=" + dir + "/state", output: dir + "/output", log: dir + "/log"}
	r.cmd = w.Command(slices.Concat([]string{e2e.Binary()}, args, []string{"--log", r.log})...)
	r.cmd.Cancel, r.cmd.WaitDelay = nil, 0 // it lasts through many steps, each with its own time limit
	r.cmd.Env = slices.Concat(w.Env, []string{r.state}, env)
	output, err := os.Create(r.output)
	w.Must(err)
	defer output.Close()
	r.cmd.Stdout, r.cmd.Stderr = output, output
	w.Must(w.Net.Start(r.cmd))
	go func() { _ = r.cmd.Wait(); close(r.ended) }()
	w.Cleanup(func() {
		r.kill()
		log, _ := os.ReadFile(r.log)
		for _, secret := range []string{databasePassword, databaseKey, "DATA RACE"} {
			if strings.Contains(r.said()+string(log), secret) {
				w.Errorf("a replica wrote %q", secret)
			}
		}
		if w.Failed() {
			w.Logf("a replica said:\n%.3000s", r.said())
		}
	})
	return r
}

func (r *runningReplica) said() string { return r.w.Read(r.output) }

func (r *runningReplica) awaitSaying(text string) {
	r.w.Helper()
	r.w.Eventually("the replica says "+text, func() bool {
		select {
		case <-r.ended:
			if !strings.Contains(r.said(), text) {
				r.w.Fatal("the replica has ended")
			}
		default:
		}
		return strings.Contains(r.said(), text)
	})
}

// ready waits until it listens.
func (r *runningReplica) ready() *runningReplica {
	r.w.Helper()
	r.awaitSaying("listening on ")
	r.address = regexp.MustCompile(`listening on (\S+:\d+)`).FindStringSubmatch(r.said())[1]
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(r.w.Read("~/keys/ca/identity.pem") + r.w.Read("~/keys/ca/inspection.pem") + string(r.w.Net.CA())))
	r.clients = map[string]*http.Client{}
	for _, name := range []string{"a", "b"} {
		pair, err := tls.LoadX509KeyPair(r.w.Path("~/keys/"+name+".pem"), r.w.Path("~/keys/"+name+".key"))
		r.w.Must(err)
		transport := &http.Transport{
			Proxy:           http.ProxyURL(&url.URL{Scheme: "https", Host: r.address}),
			TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}, MaxIdleConnsPerHost: 16,
			DialContext: func(context.Context, string, string) (net.Conn, error) { return r.w.Net.DialNear(r.address) },
		}
		r.w.Cleanup(transport.CloseIdleConnections)
		r.clients[name] = &http.Client{Transport: transport, Timeout: 2 * e2e.Timeout}
	}
	return r
}

// threeReplicas start at once.
func threeReplicas(w *e2e.World, env ...string) []*runningReplica {
	w.Helper()
	all := []*runningReplica{beginReplica(w, env...), beginReplica(w, env...), beginReplica(w, env...)}
	for _, r := range all {
		r.ready()
	}
	return all
}

func (r *runningReplica) kill() {
	_ = r.cmd.Process.Kill()
	e2e.Receive(r.w, r.ended)
}

// get returns the status and the body, or the error.
func (r *runningReplica) get(client, address string) string {
	resp, err := r.clients[client].Get(address)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%d %s", resp.StatusCode, strings.TrimSpace(string(body)))
}

func (r *runningReplica) begin(client, address string) <-chan string {
	got := make(chan string, 1)
	go func() { got <- r.get(client, address) }()
	return got
}

func (r *runningReplica) wants(client, address string, texts ...string) {
	r.w.Helper()
	wantIn(r.w, e2e.Receive(r.w, r.begin(client, address)), texts...)
}

func wantIn(w *e2e.World, got string, texts ...string) {
	w.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			w.Fatalf("got %q, want %q in it", got, text)
		}
	}
}

func (r *runningReplica) count(kind audit.Kind, reason audit.Reason) (n int) {
	for rec, err := range audit.Read(strings.NewReader(r.w.Read(r.log))) {
		if err == nil && rec.Kind == kind && e2e.Fits(rec.Reason, reason) {
			n++
		}
	}
	return n
}

// postern runs a command on the replica's own machine.
func (r *runningReplica) postern(args ...string) e2e.Result {
	r.w.Helper()
	cmd := r.w.Command(append([]string{e2e.Binary()}, args...)...)
	cmd.Env = r.cmd.Env
	return r.w.Run(cmd)
}

// Many more workers would overflow the test network's name server.
const loadWorkers, loadRounds = 4, 8

// putLoad has both clients send requests through every replica at once. wait counts each "CLIENT: RESULT".
func putLoad(replicas []*runningReplica, address string) (wait func() map[string]int) {
	var mu sync.Mutex
	var workers sync.WaitGroup
	results := map[string]int{}
	for _, r := range replicas {
		for client := range r.clients {
			for range loadWorkers {
				workers.Go(func() {
					for range loadRounds {
						got := r.get(client, address)
						mu.Lock()
						results[client+": "+got]++
						mu.Unlock()
					}
				})
			}
		}
	}
	return func() map[string]int { workers.Wait(); return results }
}

// wantLoad wants every request of putLoad to have had its client's result.
func wantLoad(w *e2e.World, results map[string]int, replicas int, a, b string) {
	w.Helper()
	if each := replicas * loadWorkers * loadRounds; results["a: "+a] != each || results["b: "+b] != each {
		w.Fatalf("want %d of %q for a and of %q for b, got %v", each, a, b, results)
	}
}
