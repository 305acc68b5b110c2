//go:build linux

package e2e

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
)

const (
	databasePassword = "made-up-database-password"
	databaseKey      = "made-up-key-made-up-key-made-up-key"
	databaseURL      = "postgres://app:" + databasePassword + "@127.0.0.1:5432/postgres"
	databaseBlock    = "database {\nurl = env(\"DATABASE_URL\")\nkey = env(\"DATABASE_KEY\")\n}\n"
)

// A postgres is a real server beside the programs.
type postgres struct {
	server
	cmd *exec.Cmd
}

func (w *world) newPostgres() *postgres {
	w.Helper()
	w.need("initdb", "postgres", "psql")
	w.addAccounts()
	db := &postgres{server: w.newServer("db.test")}
	db.prepare("echo " + databasePassword + " >password; initdb --no-sync -D data -U app --pwfile password -A scram-sha-256")
	w.env = append(w.env, "DATABASE_URL="+databaseURL, "DATABASE_KEY="+databaseKey)
	db.up()
	return db
}

func (db *postgres) up() {
	db.w.Helper()
	db.start(func(cmd *exec.Cmd) error { db.cmd = cmd; return db.w.net.Start(cmd) }, "ready to accept connections",
		"postgres", "-D", "data", "-k", "", "-h", "127.0.0.1", "--shared_buffers=1MB", "--fsync=off", "--dynamic_shared_memory_type=mmap",
		"--ssl=on", "--ssl_cert_file="+db.path("cert.pem"), "--ssl_key_file="+db.path("key.pem"))
	// SIGTERM would wait for the clients.
	db.w.Cleanup(func() { _ = db.cmd.Process.Signal(syscall.SIGINT) })
}

// crash stops the server with no checkpoint and no goodbye.
func (db *postgres) crash() {
	db.w.Helper()
	db.w.must(db.cmd.Process.Signal(syscall.SIGQUIT))
	db.w.eventually("PostgreSQL has ended", func() bool { return db.cmd.Process.Signal(syscall.Signal(0)) != nil })
}

func (db *postgres) sql(statement string) string {
	db.w.Helper()
	return strings.TrimSpace(db.w.run(db.command("psql", "-XAtq", databaseURL, "-c", statement)).succeeds().stdout)
}

// A wire leads to the database, and can be made to carry nothing, as in a partition.
type wire struct {
	url  string
	gate sync.RWMutex
}

func (w *world) newWire() *wire {
	l := w.net.ListenNear("tcp", "127.0.0.1:0")
	line := &wire{url: strings.Replace(databaseURL, "127.0.0.1:5432", l.Addr().String(), 1)}
	relayNear(w, l, "127.0.0.1:5432", &line.gate)
	return line
}

func (line *wire) cut(w *world) (mend func()) {
	line.gate.Lock()
	mend = sync.OnceFunc(line.gate.Unlock)
	w.Cleanup(mend)
	return mend
}

// relayNear joins l's connections to an address. No byte passes while gate is locked.
func relayNear(w *world, l net.Listener, address string, gate *sync.RWMutex) {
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
			if far, err := w.net.DialNear(address); err != nil {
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

func (w *world) makeReplicaKeys() {
	w.Helper()
	w.write("~/keys/.keep", "")
	w.outside(fmt.Sprintf(`cd ~/keys; ca() { %s ca "$@" --dir ~/keys/ca; }
		ca init && ca server 127.0.0.1 postern.postern.svc && ca client a --out a && ca client b --out b`, binary())).succeeds()
}

// A runningReplica is a gateway with a state directory of its own, as on a machine of its own.
type runningReplica struct {
	w                  *world
	cmd                *exec.Cmd
	ended              chan struct{}
	state, output, log string
	address            string
	clients            map[string]*http.Client
}

// beginReplica does not wait for it to listen.
func (w *world) beginReplica(env ...string) *runningReplica {
	w.Helper()
	return w.beginServing(append([]string{"serve", "--listen", "127.0.0.1:0", "--ca", w.path("~/keys/ca"), "--drain", "1s"}, w.ownPolicyFlag()...), env)
}

func (w *world) beginServing(args, env []string) *runningReplica {
	w.Helper()
	dir, err := os.MkdirTemp(w.dir, "replica")
	w.must(err)
	w.own(dir)
	r := &runningReplica{w: w, ended: make(chan struct{}), state: "XDG_STATE_HOME=" + dir + "/state", output: dir + "/output", log: dir + "/log"}
	r.cmd = w.command(slices.Concat([]string{binary()}, args, []string{"--log", r.log})...)
	r.cmd.Cancel, r.cmd.WaitDelay = nil, 0 // it lasts through many steps, each with its own patience
	r.cmd.Env = slices.Concat(w.env, []string{r.state}, env)
	output, err := os.Create(r.output)
	w.must(err)
	defer output.Close()
	r.cmd.Stdout, r.cmd.Stderr = output, output
	w.must(w.net.Start(r.cmd))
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

func (r *runningReplica) said() string { return r.w.read(r.output) }

func (r *runningReplica) awaitSaying(text string) {
	r.w.Helper()
	r.w.eventually("the replica says "+text, func() bool {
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
	roots.AppendCertsFromPEM([]byte(r.w.read("~/keys/ca/identity.pem") + r.w.read("~/keys/ca/inspection.pem") + string(r.w.net.CA())))
	r.clients = map[string]*http.Client{}
	for _, name := range []string{"a", "b"} {
		pair, err := tls.LoadX509KeyPair(r.w.path("~/keys/"+name+".pem"), r.w.path("~/keys/"+name+".key"))
		r.w.must(err)
		transport := &http.Transport{
			Proxy:           http.ProxyURL(&url.URL{Scheme: "https", Host: r.address}),
			TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}, MaxIdleConnsPerHost: 16,
			DialContext: func(context.Context, string, string) (net.Conn, error) { return r.w.net.DialNear(r.address) },
		}
		r.w.Cleanup(transport.CloseIdleConnections)
		r.clients[name] = &http.Client{Transport: transport, Timeout: 2 * patience}
	}
	return r
}

// threeReplicas start at once.
func (w *world) threeReplicas(env ...string) []*runningReplica {
	w.Helper()
	all := []*runningReplica{w.beginReplica(env...), w.beginReplica(env...), w.beginReplica(env...)}
	for _, r := range all {
		r.ready()
	}
	return all
}

func (r *runningReplica) kill() {
	_ = r.cmd.Process.Kill()
	receive(r.w, r.ended)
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
	wantIn(r.w, receive(r.w, r.begin(client, address)), texts...)
}

func wantIn(w *world, got string, texts ...string) {
	w.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			w.Fatalf("got %q, want %q in it", got, text)
		}
	}
}

func (r *runningReplica) count(kind audit.Kind, reason audit.Reason) (n int) {
	for rec, err := range audit.Read(strings.NewReader(r.w.read(r.log))) {
		if err == nil && rec.Kind == kind && fits(rec.Reason, reason) {
			n++
		}
	}
	return n
}

// postern runs a command on the replica's own machine.
func (r *runningReplica) postern(args ...string) result {
	r.w.Helper()
	cmd := r.w.command(append([]string{binary()}, args...)...)
	cmd.Env = r.cmd.Env
	return r.w.run(cmd)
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
func wantLoad(w *world, results map[string]int, replicas int, a, b string) {
	w.Helper()
	if each := replicas * loadWorkers * loadRounds; results["a: "+a] != each || results["b: "+b] != each {
		w.Fatalf("want %d of %q for a and of %q for b, got %v", each, a, b, results)
	}
}
