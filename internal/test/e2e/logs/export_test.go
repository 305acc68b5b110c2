//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/audit"
)

// storedLines returns every line of every log of the world, sorted.
func (w *world) storedLines() (lines []string) {
	logs, err := filepath.Glob(w.path("~/.local/state/postern/workspaces/*/logs/*.jsonl"))
	w.must(err)
	for _, log := range logs {
		lines = append(lines, wholeLines(log)...)
	}
	slices.Sort(lines)
	return lines
}

func wholeLines(path string) []string {
	text, _ := os.ReadFile(path)
	lines := strings.Split(string(text), "\n")
	return lines[:len(lines)-1]
}

// awaitExported waits until got has exactly the lines in want, each once or more.
func (w *world) awaitExported(want []string, got func() []string) {
	w.Helper()
	var have []string
	defer func() {
		if !slices.Equal(have, want) {
			w.Logf("got:\n%s\nwant:\n%s", strings.Join(have, "\n"), strings.Join(want, "\n"))
		}
	}()
	w.eventually(fmt.Sprintf("the export of %d events", len(want)), func() bool {
		have = slices.Compact(slices.Sorted(slices.Values(got())))
		return slices.Equal(have, want)
	})
}

func (w *world) wantNothingQueued() {
	w.Helper()
	if left, _ := filepath.Glob(w.path("~/.local/state/postern/export/*/*")); left != nil {
		w.Errorf("still queued: %v", left)
	}
}

// A collected record is what the OpenTelemetry Collector's receiver made of an event.
type collected struct {
	Resource             map[string]string
	Attributes           map[string]json.RawMessage
	Time                 time.Time
	Severity, Name, Body string
}

// startCollector returns once the receiver listens, on the far side's loopback.
func (w *world) startCollector(file string) (kill func()) {
	cmd := w.command("otlp-collector", "14318", file)
	out, err := cmd.StdoutPipe()
	w.must(err)
	w.must(w.net.StartFar(cmd))
	kill = sync.OnceFunc(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	w.Cleanup(kill)
	_, err = bufio.NewReader(out).ReadString('\n')
	w.must(err)
	return kill
}

func TestCollectorGetsEveryEventAcrossAnOutage(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("otlp-collector")
		w.write("~/collected", "")
		records := func() (all []collected) {
			for _, line := range wholeLines(w.path("~/collected")) {
				var r collected
				w.must(json.Unmarshal([]byte(line), &r))
				all = append(all, r)
			}
			return all
		}
		bodies := func() (all []string) {
			for _, r := range records() {
				all = append(all, r.Body)
			}
			return all
		}
		w.net.Relay(":4318", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 14318})
		w.policy(`
			allow "web" { hosts = ["example.test"] }
			audit {
				export "siem" { otlp = "http://otel.test:4318" }
			}`)
		const traffic = `curl -sS https://example.test/ && ! curl -s https://blocked.test/`

		kill := w.startCollector(w.path("~/collected"))
		r := w.liveRun()
		r.do(traffic).succeeds()
		w.eventually("an export while the run goes on", func() bool { return strings.Contains(strings.Join(bodies(), ""), "blocked.test") })

		// In the outage requests go on, one run ends, and another is killed.
		kill()
		r.do(traffic).succeeds()
		w.inside(traffic).succeeds().says("some events are not sent yet")
		killed := w.start(w.sandboxed(traffic + "; echo done; read x"))
		killed.expect("hello from example.test")
		killed.expect("done")
		w.must(killed.cmd.Process.Kill())
		killed.wait()
		w.postern("log", "export").exits(1).says("events still wait")
		if len(bodies()) >= len(w.storedLines()) {
			w.Fatal("the outage held nothing back")
		}

		w.startCollector(w.path("~/collected"))
		r.do(traffic).succeeds()
		r.proceed()
		w.must(r.stdin.Close())
		r.wait()
		w.postern("log", "export").succeeds()
		w.awaitExported(w.storedLines(), bodies)
		w.wantNothingQueued()

		all := records()
		refusal := all[slices.IndexFunc(all, func(r collected) bool { return strings.Contains(r.Body, `"deny"`) })]
		var e audit.Event
		w.must(json.Unmarshal([]byte(refusal.Body), &e))
		got := fmt.Sprintf("%s %s %s %s %s %v", refusal.Resource["service.name"], refusal.Severity, refusal.Name,
			refusal.Attributes["server.address"], refusal.Attributes["server.port"], refusal.Time.Equal(e.Time))
		if want := `postern Warn postern.connect "blocked.test" 443 true`; got != want {
			w.Errorf("got %s, want %s", got, want)
		}
	})
}

// A fakeCollector takes what its answer function lets it.
type fakeCollector struct {
	mu     sync.Mutex
	answer func(w http.ResponseWriter, r *http.Request, size int) (taken bool)
	bodies []string
}

func (c *fakeCollector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	var request struct {
		ResourceLogs []struct {
			ScopeLogs []struct {
				LogRecords []struct{ Body struct{ StringValue string } }
			}
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if json.NewDecoder(bytes.NewReader(body)).Decode(&request) == nil && c.answer(w, r, len(body)) {
		for _, record := range request.ResourceLogs[0].ScopeLogs[0].LogRecords {
			c.bodies = append(c.bodies, record.Body.StringValue)
		}
	}
}

func (c *fakeCollector) set(answer func(http.ResponseWriter, *http.Request, int) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answer = answer
}

func (c *fakeCollector) got() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.bodies)
}

func TestExportKeepsWhatIsNotTaken(t *testing.T) {
	t.Parallel()
	w, c := newWorld(t, false), &fakeCollector{}
	w.net.Mux.Handle("POST otel.test/tenant/v1/logs", c)
	w.env = append(w.env, "OTEL_KEY=made-up-key")
	w.policy(`
		environment { pass = ["OTEL_*"] }
		audit {
			export "siem" {
				otlp  = "https://otel.test/tenant"
				token = env("OTEL_KEY")
			}
		}`)
	c.set(func(w http.ResponseWriter, r *http.Request, _ int) bool {
		http.Error(w, r.Header.Get("Authorization"), http.StatusUnauthorized)
		return false
	})
	w.inside(`env; for i in $(seq 20); do curl -s http://blocked.test/$i; done`).omits("made-up-key")
	w.postern("log", "export").exits(1).says("otel.test answered 401").omits("made-up-key")
	c.set(func(w http.ResponseWriter, _ *http.Request, _ int) bool {
		fmt.Fprint(w, "<html>Please sign in</html>")
		return false
	})
	w.postern("log", "export").exits(1).says("it is no collector")

	// Retention doesn't take a log that waits, and a position that a power cut emptied costs no event.
	want := w.storedLines()
	logs, _ := filepath.Glob(w.path("~/.local/state/postern/workspaces/*/logs/*.jsonl"))
	positions, _ := filepath.Glob(w.path("~/.local/state/postern/export/*/*.position"))
	w.must(os.Remove(logs[0]))
	w.write(positions[0], `{"v":2}`)
	w.postern("log", "export").says("needs a newer postern")
	w.write(positions[0], "")
	c.set(func(w http.ResponseWriter, r *http.Request, size int) bool {
		if size > 4000 {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
		return size <= 4000 && r.Header.Get("Authorization") == "Bearer made-up-key"
	})
	w.postern("log", "export").succeeds().says(fmt.Sprintf("siem: sent %d", len(want)))
	w.awaitExported(want, c.got)
	w.wantNothingQueued()

	// One event that is too large holds no other up.
	w.inside("exit 7 #" + strings.Repeat("long ", 2000))
	w.postern("log", "export").succeeds()
	if got := c.got(); !strings.Contains(got[len(got)-1], `"exit":7`) {
		t.Errorf("the last event is %s", got[len(got)-1])
	}
}

func TestExportSendsEachRunOfASharedLogOnce(t *testing.T) {
	t.Parallel()
	w, c := newWorld(t, false), &fakeCollector{}
	w.net.Mux.Handle("POST otel.test/v1/logs", c)
	w.write("~/logs/keep", "")
	log := w.path("~/logs/shared.jsonl")
	w.inside("true", "--log", log).succeeds()
	before := len(wholeLines(log))
	w.policy(`
		audit {
			export "siem" { otlp = "https://otel.test/v1/logs" }
		}`)
	c.set(func(w http.ResponseWriter, _ *http.Request, _ int) bool {
		w.WriteHeader(http.StatusBadGateway)
		return false
	})
	w.inside("true", "--log", log).succeeds()
	w.inside("true", "--log", log).succeeds()
	c.set(func(http.ResponseWriter, *http.Request, int) bool { return true })
	w.postern("log", "export").succeeds()
	if got, want := c.got(), wholeLines(log)[before:]; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// Not with the ossl driver, which closes each socket twice, and so at times an output file.
func TestRsyslogGetsEveryEventAcrossAnOutage(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.need("rsyslogd")
	certificate, key := w.net.KeyPair("syslog.test")
	dir := w.path("~/syslog")
	w.write(dir+"/cert.pem", string(certificate))
	w.write(dir+"/key.pem", string(key))
	w.write(dir+"/rsyslog.conf", strings.ReplaceAll(`
		global(DefaultNetstreamDriverCAFile="DIR/cert.pem" DefaultNetstreamDriverCertFile="DIR/cert.pem" DefaultNetstreamDriverKeyFile="DIR/key.pem")
		module(load="imtcp" StreamDriver.Name="gtls" StreamDriver.Mode="1" StreamDriver.AuthMode="anon")
		module(load="imptcp")
		module(load="imuxsock" SysSock.Use="off")
		input(type="imtcp" port="6514")
		input(type="imptcp" port="514")
		input(type="imuxsock" Socket="DIR/socket")
		template(name="file" type="string" string="DIR/%inputname%")
		template(name="line" type="string" string="%msg%\n")
		if $programname == "postern" and $syslogfacility-text == "local0" then action(type="omfile" dynaFile="file" template="line")
		`, "DIR", dir))
	w.policy(`
		audit {
			export "imtcp" { syslog = "tls://syslog.test" }
			export "imptcp" { syslog = "tcp://syslog.test" }
			export "imuxsock" { syslog = "unix://` + dir + `/socket" }
		}`)
	w.inside("curl -s http://blocked.test/ünï").says("some events are not sent yet")

	rsyslog := w.command("rsyslogd", "-n", "-iNONE", "-f", dir+"/rsyslog.conf")
	w.must(w.net.StartFar(rsyslog))
	t.Cleanup(func() { stopServer(rsyslog) })
	w.eventually("rsyslog to take the backlog", func() bool { return w.postern("log", "export").status == 0 })
	w.inside("curl -s http://blocked.test/")
	w.postern("log", "export").succeeds()
	for _, input := range []string{"imtcp", "imptcp", "imuxsock"} {
		t.Log("through", input)
		w.awaitExported(w.storedLines(), func() (lines []string) {
			for _, line := range wholeLines(dir + "/" + input) {
				lines = append(lines, strings.TrimSpace(line))
			}
			return lines
		})
	}
	w.wantNothingQueued()
}

func stopServer(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}

// Writing to a socket succeeds long before the server has read anything.
func TestSyslogServerThatDiesUnreadCostsNoEvent(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	l := w.net.Listen(":514")
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_, _ = conn.Read(make([]byte, 1))
			conn.Close()
		}
	}()
	w.policy(`
		audit {
			export "siem" { syslog = "tcp://syslog.test" }
		}`)
	w.inside("true").succeeds().says("some events are not sent yet")
	w.postern("log", "export").exits(1).says("did not confirm the events")
}
