//go:build linux

package network

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

const askDeploys = "ask \"deploys\" {\nhosts = [\"api.test\"]\nmethods = [\"POST\"]\n}\n"

func eventsIn(w *e2e.World, path string) (events []audit.Event) {
	for rec, err := range audit.Read(strings.NewReader(w.Read(path))) {
		if err == nil {
			events = append(events, rec.Event)
		}
	}
	return events
}

func TestFaultAFullDiskLosesNoDecision(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	disk := w.Path("~/disk")
	w.Must(os.Mkdir(disk, 0o777))
	w.Must(unix.Mount("tmpfs", disk, "tmpfs", 0, "size=64k,mode=777"))
	w.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) })
	log := disk + "/log"
	r := w.StartShell("--allow", "docs.test", "--log", log)
	fill := func() {
		if os.WriteFile(disk+"/filler", make([]byte, 128<<10), 0o600) == nil {
			w.Fatal("the disk is not full")
		}
		r.Do(`curl -s "https://other.test/[1-30]"`) // for what is left of the log's last page
	}
	fill()
	r.Do(`curl -s "http://docs.test/a-path-that-makes-its-line-longer-than-a-refusal?[1-5]"`).Says("can't write its log").Omits("hello")
	w.WantNoPackets()
	w.Must(os.Remove(disk + "/filler"))
	w.Eventually("the log has caught up", func() bool {
		_, unmatched := e2e.RefusalsIn(eventsIn(w, log), audit.NoRule)
		_, unrecorded := e2e.RefusalsIn(eventsIn(w, log), audit.Unrecorded)
		return unmatched == 30 && unrecorded == 5
	})
	r.Do("curl -sS https://docs.test/").Prints("hello from docs.test")
	r.Wait().Succeeds()
	w.Postern("log", "verify", "--file", log).Succeeds()

	// A run that ends first says so.
	r = w.StartShell("--log", log)
	fill()
	r.Wait().Exits(125).Says("the log is not whole: it lacks")
	w.Postern("log", "verify", "--file", log).Fails()
}

func TestFaultDeadAndSlowDNS(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("dig")
	w.Policy("dns {\nservers = [\"203.0.113.53:5353\"]\nforward = [\"TXT\"]\n}")
	r := w.StartShell("--allow", "docs.test", "--allow", "slow.test")
	r.Do("curl -sS http://docs.test/; dig docs.test TXT").Says("looking its name up failed", "SERVFAIL").Omits("hello")
	w.WantLogged(audit.Event{Kind: audit.HTTP, Decision: audit.Allow, Host: "docs.test"})
	w.WantLogged(audit.Event{Kind: audit.Result, Reason: audit.DNSFailure, Status: http.StatusBadGateway})

	asked, release := make(chan struct{}, 100), make(chan struct{})
	w.Net.ServeDNS("203.0.113.53:5353", func(rw dns.ResponseWriter, query *dns.Msg) {
		reply, q := new(dns.Msg).SetReply(query), query.Question[0]
		if reply.RecursionAvailable = true; q.Name == "slow.test." {
			asked <- struct{}{}
			<-release
		}
		if q.Qtype == dns.TypeA {
			record, _ := dns.NewRR(q.Name + " A 203.0.113.77")
			reply.Answer = []dns.RR{record}
		}
		_ = rw.WriteMsg(reply)
	})
	r.Do("curl -sS https://slow.test/ >/dev/null 2>&1 & client=$!")
	e2e.Receive(w, asked)
	r.Do("curl -sS https://docs.test/; kill $client; wait").Says("hello from docs.test")
	w.WantLogged(audit.Event{Kind: audit.Connect, Decision: audit.Allow, Host: "slow.test"})
	close(release)
	r.Do("curl -sS https://slow.test/").Prints("hello from slow.test")
	r.Wait()
	w.Postern("log", "verify").Succeeds()
}

func TestFaultAnOriginThatStallsOrResets(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	stalled, left := make(chan struct{}), make(chan struct{})
	w.Net.Mux.HandleFunc("/stall", func(_ http.ResponseWriter, r *http.Request) {
		stalled <- struct{}{}
		<-r.Context().Done()
		left <- struct{}{}
	})
	w.Net.Mux.HandleFunc("/reset", func(rw http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(rw).Hijack()
		if r.URL.RawQuery == "late" {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n")
		}
		if tcp, ok := conn.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0)
		}
		conn.Close()
	})
	w.Policy(`allow "tunnel" { hosts = ["docs.test"] }` + "\nallow \"inspected\" {\nhosts = [\"api.test\"]\ninspect = true\n}")
	r := w.StartShell()
	for _, site := range []string{"http://docs.test", "https://docs.test", "https://api.test"} {
		r.Do("curl -s " + site + "/stall & client=$!")
		e2e.Receive(w, stalled)
		r.Do("curl -sS " + site + "; kill $client; wait").Says("hello from")
		e2e.Receive(w, left)
		r.Do("curl -sSf --http1.1 " + site + "/reset").Fails()
		r.Do("curl -sSf --http1.1 " + site + "/reset?late").Fails()
		r.Do("curl -sS " + site).Says("hello from")
	}
	r.Wait()
	open := map[uint64]audit.Event{}
	requests := 0
	for _, e := range w.Events() {
		if e.Decision == audit.Allow && (e.Kind == audit.HTTP || !e.Inspect) {
			open[e.Seq], requests = e, requests+1
		}
		delete(open, e.Of)
	}
	if requests != 15 || len(open) > 0 {
		w.Errorf("the log has %d decisions, and no result for %+v", requests, open)
	}
	w.WantLogged(audit.Event{Kind: audit.Result, Host: "api.test", Reason: audit.Broken})
}

// hog holds connections to the proxy's socket, each of which has sent the start of a header, until it is killed.
const hog = `import os, socket, sys, time
held, start = [], b"GET / HTTP/1.1\r\n" + b"".join(b"%x:\n" % i for i in range(int(sys.argv[2])))
for _ in range(int(sys.argv[1])):
    try:
        held.append(socket.socket(socket.AF_UNIX)); held[-1].connect(os.environ["POSTERN_SOCKET"])
        held[-1].sendall(start)
    except OSError: pass
open("/tmp/held", "w").close(); time.sleep(600)`

func startHog(r e2e.Shell, connections, headers int) {
	r.Write("hog.py", hog)
	r.Do(fmt.Sprintf("python3 hog.py %d %d & hog=$!; until test -e /tmp/held; do sleep 0.01; done", connections, headers))
}

// filler takes every descriptor that postern has left, and keeps them until it is killed.
// Each connection has had its answer, so it is known to be accepted, and no time-out runs for it.
const filler = `import http.client, os, socket, time
held = []
for _ in range(240):
    c = http.client.HTTPConnection("postern.invalid"); c.sock = socket.socket(socket.AF_UNIX)
    try:
        c.sock.connect(os.environ["POSTERN_SOCKET"]); c.request("GET", "/")
        answer = c.getresponse(); answer.read()
    except OSError: break
    if answer.status == 429: break
    held.append(c)
c.close(); open("/tmp/held", "w").close(); time.sleep(600)`

func TestFaultDescriptorsRunOut(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("prlimit", "dig")
	r := w.StartShellWith(w.Command("prlimit", "--nofile=256:256", e2e.Binary(), "run", "--allow", "docs.test", "--expose", "3000", "--", "sh", "-c", e2e.ShellScript))
	w.Write("filler.py", filler)
	// A descriptor that postern had for a moment may come free afterwards, so each try fills up again.
	const fill = `rm -f /tmp/held; python3 filler.py & hog="$hog $!"; until test -e /tmp/held; do sleep 0.01; done; `
	w.Eventually("a request is refused", func() bool {
		return r.Do(fill+`curl -sS http://docs.test/ 2>&1 | grep "blocked.*raise ulimit -n"`).Status == 0
	})
	r.Do("dig +short docs.test").Prints("198.18.0.2")
	w.Eventually("an exposed port is refused", func() bool {
		r.Do(fill + "true")
		w.Outside("curl -sS http://127.0.0.1:3000/").Fails()
		return strings.Contains(w.Postern("log", "--json", "--blocked").Stdout, `"door":"expose"`)
	})
	w.Postern("approvals").Succeeds().Prints("nothing is waiting")
	r.Do("kill $hog; wait; " + e2e.GetUntilAllowed("https://docs.test/")).Says("hello from docs.test")
	r.Wait()
	w.Postern("log", "verify").Succeeds()
}

func TestFaultMemoryRunsShort(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]string{"limited": "64MiB", "control": "off"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t, false)
			w.ServeEndless()
			w.Env = append(w.Env, "GOMEMLIMIT="+limit)
			r := w.StartShell("--allow", "docs.test")
			r.Download("https://docs.test/endless")
			startHog(r, 30, 40_000) // some 3 MB each, once they are parsed
			if name == "limited" {
				w.AwaitEvent(audit.Connect, audit.TooMany, "short of memory")
			}
			r.WantDownloadGoingOn()
			r.Do("kill $hog $download; wait; " + e2e.GetUntilAllowed("http://docs.test/")).Says("hello from docs.test")
			r.Wait()
			if lines, _ := e2e.RefusalsIn(w.Events(), audit.TooMany); name == "control" && lines > 0 {
				w.Errorf("%d connections were ended with no limit", lines)
			}
		})
	}
}

func TestALargeUploadThatWasGivenUpIsNotSentLater(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	var got atomic.Int64
	w.Net.Mux.HandleFunc("/deploy", func(_ http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		got.Store(n)
	})
	w.Policy(askDeploys)
	// It writes until its socket is full, and says so.
	w.Write("upload.py", `import http.client, os, select, sys
proxy = os.environ["HTTP_PROXY"].split("//")[1].strip("/")
if sys.argv[1] == "https": c = http.client.HTTPSConnection(proxy); c.set_tunnel("api.test", 443)
else: c = http.client.HTTPConnection(proxy)
c.putrequest("POST", "/deploy" if sys.argv[1] == "https" else "http://api.test/deploy", skip_host=True)
c.putheader("Host", "api.test"); c.putheader("Content-Length", 20 << 20); c.endheaders()
for _ in range(20 << 8):
    if not select.select([], [c.sock], [], 0)[1]: open("/tmp/full", "w").close()
    c.send(bytes(4096))
print(c.getresponse().status)`)
	r := w.StartShell()
	begin := func(scheme string) {
		r.Do("rm -f /tmp/full; python3 upload.py " + scheme + " >/tmp/out 2>&1 & client=$!; until test -e /tmp/full; do sleep 0.01; done")
	}
	begin("https")
	w.Postern("approve", w.AwaitQuestion(1).ID).Succeeds()
	if r.Do("wait; cat /tmp/out").Prints("200"); got.Load() != 20<<20 {
		w.Errorf("control: a client that waited got %d bytes through", got.Load())
	}
	for i, scheme := range []string{"http", "https"} {
		begin(scheme)
		question := w.AwaitQuestion(1)
		r.Do("kill -9 $client; wait")
		w.Postern("approve", question.ID).Succeeds()
		w.Eventually("the request is refused or sent", func() bool {
			_, n := e2e.RefusalsIn(w.Events(), audit.Unanswered)
			return n == i+1 || len(w.Net.Requests()) > 1
		})
		if n := len(w.Net.Requests()); n != 1 {
			w.Fatalf("%d requests were sent", n)
		}
	}
}

func TestPolicyLimits(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	padded := func(text string, size int) string { return text + "#" + strings.Repeat("x", size-len(text)-2) + "\n" }
	w.Write("a.hcl", padded("", 1<<20))
	w.Postern("check", "a.hcl").Succeeds()
	w.Write("a.hcl", padded("", 1<<20+1))
	w.Postern("check", "a.hcl").Fails().Says("a.hcl", "larger than the limit of 1024 KiB")

	w.Write("a.hcl", `allow "list" { hosts_file = "list.txt" }`)
	w.Write("list.txt", padded("docs.test\n", 32<<20))
	w.Postern("check", "a.hcl").Succeeds()
	w.Write("list.txt", padded("docs.test\n", 32<<20+1))
	w.Postern("check", "a.hcl").Fails().Says("list.txt", "larger than the limit of 32768 KiB")

	nested := func(depth int) string { return "use = " + strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	w.Write("a.hcl", nested(16))
	w.Postern("check", "a.hcl").Omits("nested")
	w.Write("a.hcl", nested(17))
	w.Postern("check", "a.hcl").Fails().Says("nested more than 16 deep")
}
