//go:build linux

package e2e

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
)

// refusalsIn adds up the counts of the refusals that have a reason.
func refusalsIn(events []audit.Event, reason audit.Reason) (lines, refusals int) {
	for _, e := range events {
		if e.Blocked() && e.Reason == reason {
			lines, refusals = lines+1, refusals+e.Times()
		}
	}
	return lines, refusals
}

func (w *world) eventsIn(path string) (events []audit.Event) {
	for rec, err := range audit.Read(strings.NewReader(w.read(path))) {
		if err == nil {
			events = append(events, rec.Event)
		}
	}
	return events
}

func TestFaultAFloodOfRefusalsIsCounted(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.write("flood.py", `import socket, sys
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM); s.connect(("127.0.0.1", 53))
for i in range(int(sys.argv[1])):
    label = sys.argv[2].format(i).encode()
    s.send(b"\0\1\1\0\0\1\0\0\0\0\0\0" + bytes([len(label)]) + label + b"\4test\0\0\1\0\1")
    assert s.recv(512)[3] & 15 == 3`)
	r := w.liveRun("--allow", "docs.test")
	// Each of these counts as a hundred lines, which leaves little of the budget.
	r.do(`curl -s "http://long.test/$(printf %051000d 0)?[1-99]" >/dev/null`)
	r.do("python3 flood.py 1901 same; curl -sS https://docs.test/; /run/postern/bin/postern why").says("hello from docs.test", "same.test (1901 times)")
	w.eventually("the counts are written during the run", func() bool {
		_, n := refusalsIn(w.events(), audit.NoRule)
		return n == 2000
	})
	r.do("python3 flood.py 1500 'h{}'").succeeds()
	r.wait().says("3500 blocks in this run")
	if lines, n := refusalsIn(w.events(), audit.NoRule); n != 3500 || lines < 100 || lines > 2000 {
		w.Errorf("%d lines stand for %d refusals", lines, n)
	}
	w.postern("log", "verify").succeeds()
	w.postern("log", "--blocked").says("\n1901  ", "too many different ones")
	w.postern("runs").says(" 3500 ")
	u := w.startUI().enter()
	w.eventually("the page has the count", func() bool {
		workspace, _ := uiCall[uiWorkspace](u, "workspace", "{}")
		overview, _ := uiCall[struct{ Total struct{ Blocked int } }](u, "overview", fmt.Sprintf(`{"run":%q}`, workspace.Runs[0].ID))
		return overview.Total.Blocked == 3500
	})
	u.stop()
}

func TestFaultAFullDiskLosesNoDecision(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	disk := w.path("~/disk")
	w.must(os.Mkdir(disk, 0o777))
	w.must(unix.Mount("tmpfs", disk, "tmpfs", 0, "size=64k,mode=777"))
	w.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) })
	log := disk + "/log"
	r := w.liveRun("--allow", "docs.test", "--log", log)
	fill := func() {
		if os.WriteFile(disk+"/filler", make([]byte, 128<<10), 0o600) == nil {
			w.Fatal("the disk is not full")
		}
		r.do(`curl -s "https://other.test/[1-30]"`) // for what is left of the log's last page
	}
	fill()
	r.do(`curl -s "http://docs.test/a-path-that-makes-its-line-longer-than-a-refusal?[1-5]"`).says("can't write its log").omits("hello")
	w.silent()
	w.must(os.Remove(disk + "/filler"))
	w.eventually("the log has caught up", func() bool {
		_, unmatched := refusalsIn(w.eventsIn(log), audit.NoRule)
		_, unrecorded := refusalsIn(w.eventsIn(log), audit.Unrecorded)
		return unmatched == 30 && unrecorded == 5
	})
	r.do("curl -sS https://docs.test/").prints("hello from docs.test")
	r.wait().succeeds()
	w.postern("log", "verify", "--file", log).succeeds()

	// A run that ends first says so.
	r = w.liveRun("--log", log)
	fill()
	r.wait().exits(125).says("the log is not whole: it lacks")
	w.postern("log", "verify", "--file", log).fails()
}

func TestFaultDeadAndSlowDNS(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.need("dig")
	w.policy("dns {\nservers = [\"203.0.113.53:5353\"]\nforward = [\"TXT\"]\n}")
	r := w.liveRun("--allow", "docs.test", "--allow", "slow.test")
	r.do("curl -sS http://docs.test/; dig docs.test TXT").says("looking its name up failed", "SERVFAIL").omits("hello")
	w.logged(audit.Event{Kind: audit.HTTP, Decision: audit.Allow, Host: "docs.test"})
	w.logged(audit.Event{Kind: audit.Result, Reason: audit.DNSFailure, Status: http.StatusBadGateway})

	asked, release := make(chan struct{}, 100), make(chan struct{})
	w.net.ServeDNS("203.0.113.53:5353", func(rw dns.ResponseWriter, query *dns.Msg) {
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
	r.do("curl -sS https://slow.test/ >/dev/null 2>&1 & client=$!")
	receive(w, asked)
	r.do("curl -sS https://docs.test/; kill $client; wait").says("hello from docs.test")
	w.logged(audit.Event{Kind: audit.Connect, Decision: audit.Allow, Host: "slow.test"})
	close(release)
	r.do("curl -sS https://slow.test/").prints("hello from slow.test")
	r.wait()
	w.postern("log", "verify").succeeds()
}

func TestFaultAnOriginThatStallsOrResets(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	stalled, left := make(chan struct{}), make(chan struct{})
	w.net.Mux.HandleFunc("/stall", func(_ http.ResponseWriter, r *http.Request) {
		stalled <- struct{}{}
		<-r.Context().Done()
		left <- struct{}{}
	})
	w.net.Mux.HandleFunc("/reset", func(rw http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(rw).Hijack()
		if r.URL.RawQuery == "late" {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n")
		}
		if tcp, ok := conn.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0)
		}
		conn.Close()
	})
	w.policy(`allow "tunnel" { hosts = ["docs.test"] }` + "\nallow \"inspected\" {\nhosts = [\"api.test\"]\ninspect = true\n}")
	r := w.liveRun()
	for _, site := range []string{"http://docs.test", "https://docs.test", "https://api.test"} {
		r.do("curl -s " + site + "/stall & client=$!")
		receive(w, stalled)
		r.do("curl -sS " + site + "; kill $client; wait").says("hello from")
		receive(w, left)
		r.do("curl -sSf --http1.1 " + site + "/reset").fails()
		r.do("curl -sSf --http1.1 " + site + "/reset?late").fails()
		r.do("curl -sS " + site).says("hello from")
	}
	r.wait()
	open := map[uint64]audit.Event{}
	requests := 0
	for _, e := range w.events() {
		if e.Decision == audit.Allow && (e.Kind == audit.HTTP || !e.Inspect) {
			open[e.Seq], requests = e, requests+1
		}
		delete(open, e.Of)
	}
	if requests != 15 || len(open) > 0 {
		w.Errorf("the log has %d decisions, and no result for %+v", requests, open)
	}
	w.logged(audit.Event{Kind: audit.Result, Host: "api.test", Reason: audit.Broken})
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

func (r liveRun) hog(connections, headers int) {
	r.write("hog.py", hog)
	r.do(fmt.Sprintf("python3 hog.py %d %d & hog=$!; until test -e /tmp/held; do sleep 0.01; done", connections, headers))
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
	w := newWorld(t, false)
	w.need("prlimit", "dig")
	r := w.startLive(w.command("prlimit", "--nofile=256:256", binary(), "run", "--allow", "docs.test", "--expose", "3000", "--", "sh", "-c", liveScript))
	w.write("filler.py", filler)
	// A descriptor that postern had for a moment may come free afterwards, so each try fills up again.
	const fill = `rm -f /tmp/held; python3 filler.py & hog="$hog $!"; until test -e /tmp/held; do sleep 0.01; done; `
	w.eventually("a request is refused", func() bool {
		return r.do(fill+`curl -sS http://docs.test/ 2>&1 | grep "blocked.*raise ulimit -n"`).status == 0
	})
	r.do("dig +short docs.test").prints("198.18.0.2")
	w.eventually("an exposed port is refused", func() bool {
		r.do(fill + "true")
		w.outside("curl -sS http://127.0.0.1:3000/").fails()
		return strings.Contains(w.postern("log", "--json", "--blocked").stdout, `"door":"expose"`)
	})
	w.postern("approvals").succeeds().prints("nothing is waiting")
	r.do("kill $hog; wait; " + getUntilAllowed("https://docs.test/")).says("hello from docs.test")
	r.wait()
	w.postern("log", "verify").succeeds()
}

func TestFaultMemoryRunsShort(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]string{"limited": "64MiB", "control": "off"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, false)
			w.serveEndless()
			w.env = append(w.env, "GOMEMLIMIT="+limit)
			r := w.liveRun("--allow", "docs.test")
			r.download("https://docs.test/endless")
			r.hog(30, 40_000) // some 3 MB each, once they are parsed
			if name == "limited" {
				w.awaitEvent(audit.Connect, audit.TooMany, "short of memory")
			}
			r.wantDownloadGoingOn()
			r.do("kill $hog $download; wait; " + getUntilAllowed("http://docs.test/")).says("hello from docs.test")
			r.wait()
			if lines, _ := refusalsIn(w.events(), audit.TooMany); name == "control" && lines > 0 {
				w.Errorf("%d connections were ended with no limit", lines)
			}
		})
	}
}

func TestALargeUploadThatWasGivenUpIsNotSentLater(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	var got atomic.Int64
	w.net.Mux.HandleFunc("/deploy", func(_ http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		got.Store(n)
	})
	w.policy(askDeploys)
	// It writes until its socket is full, and says so.
	w.write("upload.py", `import http.client, os, select, sys
proxy = os.environ["HTTP_PROXY"].split("//")[1].strip("/")
if sys.argv[1] == "https": c = http.client.HTTPSConnection(proxy); c.set_tunnel("api.test", 443)
else: c = http.client.HTTPConnection(proxy)
c.putrequest("POST", "/deploy" if sys.argv[1] == "https" else "http://api.test/deploy", skip_host=True)
c.putheader("Host", "api.test"); c.putheader("Content-Length", 20 << 20); c.endheaders()
for _ in range(20 << 8):
    if not select.select([], [c.sock], [], 0)[1]: open("/tmp/full", "w").close()
    c.send(bytes(4096))
print(c.getresponse().status)`)
	r := w.liveRun()
	begin := func(scheme string) {
		r.do("rm -f /tmp/full; python3 upload.py " + scheme + " >/tmp/out 2>&1 & client=$!; until test -e /tmp/full; do sleep 0.01; done")
	}
	begin("https")
	w.postern("approve", w.awaitQuestion(1).ID).succeeds()
	if r.do("wait; cat /tmp/out").prints("200"); got.Load() != 20<<20 {
		w.Errorf("control: a client that waited got %d bytes through", got.Load())
	}
	for i, scheme := range []string{"http", "https"} {
		begin(scheme)
		question := w.awaitQuestion(1)
		r.do("kill -9 $client; wait")
		w.postern("approve", question.ID).succeeds()
		w.eventually("the request is refused or sent", func() bool {
			_, n := refusalsIn(w.events(), audit.Unanswered)
			return n == i+1 || len(w.net.Requests()) > 1
		})
		if n := len(w.net.Requests()); n != 1 {
			w.Fatalf("%d requests were sent", n)
		}
	}
}

func TestPolicyLimits(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	padded := func(text string, size int) string { return text + "#" + strings.Repeat("x", size-len(text)-2) + "\n" }
	w.write("a.hcl", padded("", 1<<20))
	w.postern("check", "a.hcl").succeeds()
	w.write("a.hcl", padded("", 1<<20+1))
	w.postern("check", "a.hcl").fails().says("a.hcl", "larger than the limit of 1024 KiB")

	w.write("a.hcl", `allow "list" { hosts_file = "list.txt" }`)
	w.write("list.txt", padded("docs.test\n", 32<<20))
	w.postern("check", "a.hcl").succeeds()
	w.write("list.txt", padded("docs.test\n", 32<<20+1))
	w.postern("check", "a.hcl").fails().says("list.txt", "larger than the limit of 32768 KiB")

	nested := func(depth int) string { return "use = " + strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	w.write("a.hcl", nested(16))
	w.postern("check", "a.hcl").omits("nested")
	w.write("a.hcl", nested(17))
	w.postern("check", "a.hcl").fails().says("nested more than 16 deep")
}
