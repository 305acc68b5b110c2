//go:build linux

package logs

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
	"github.com/postern/postern/internal/test/e2e"
)

// storedLines returns every line of every log of the world, sorted.
func storedLines(w *e2e.World) (lines []string) {
	logs, err := filepath.Glob(w.Path("~/.local/state/postern/workspaces/*/logs/*.jsonl"))
	w.Must(err)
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
func awaitExported(w *e2e.World, want []string, got func() []string) {
	w.Helper()
	var have []string
	defer func() {
		if !slices.Equal(have, want) {
			w.Logf("got:\n%s\nwant:\n%s", strings.Join(have, "\n"), strings.Join(want, "\n"))
		}
	}()
	w.Eventually(fmt.Sprintf("the export of %d events", len(want)), func() bool {
		have = slices.Compact(slices.Sorted(slices.Values(got())))
		return slices.Equal(have, want)
	})
}

func wantNothingQueued(w *e2e.World) {
	w.Helper()
	if left, _ := filepath.Glob(w.Path("~/.local/state/postern/export/*/*")); left != nil {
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
func startCollector(w *e2e.World, file string) (kill func()) {
	cmd := w.Command("otlp-collector", "14318", file)
	out, err := cmd.StdoutPipe()
	w.Must(err)
	w.Must(w.Net.StartFar(cmd))
	kill = sync.OnceFunc(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	w.Cleanup(kill)
	_, err = bufio.NewReader(out).ReadString('\n')
	w.Must(err)
	return kill
}

func TestCollectorGetsEveryEventAcrossAnOutage(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("otlp-collector")
		w.Write("~/collected", "")
		records := func() (all []collected) {
			for _, line := range wholeLines(w.Path("~/collected")) {
				var r collected
				w.Must(json.Unmarshal([]byte(line), &r))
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
		w.Net.Relay(":4318", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 14318})
		w.Policy(`
			allow "web" { hosts = ["example.test"] }
			audit {
				export "siem" { otlp = "http://otel.test:4318" }
			}`)
		const traffic = `curl -sS https://example.test/ && ! curl -s https://blocked.test/`

		kill := startCollector(w, w.Path("~/collected"))
		r := w.StartShell()
		r.Do(traffic).Succeeds()
		w.Eventually("an export while the run goes on", func() bool { return strings.Contains(strings.Join(bodies(), ""), "blocked.test") })

		// In the outage requests go on, one run ends, and another is killed.
		kill()
		r.Do(traffic).Succeeds()
		w.Inside(traffic).Succeeds().Says("some events are not sent yet")
		killed := w.Start(w.Sandboxed(traffic + "; echo done; read x"))
		killed.Expect("hello from example.test")
		killed.Expect("done")
		w.Must(killed.Cmd.Process.Kill())
		killed.Wait()
		w.Postern("log", "export").Exits(1).Says("events still wait")
		if len(bodies()) >= len(storedLines(w)) {
			w.Fatal("the outage held nothing back")
		}

		startCollector(w, w.Path("~/collected"))
		r.Do(traffic).Succeeds()
		r.Proceed()
		w.Must(r.Stdin.Close())
		r.Wait()
		w.Postern("log", "export").Succeeds()
		awaitExported(w, storedLines(w), bodies)
		wantNothingQueued(w)

		all := records()
		refusal := all[slices.IndexFunc(all, func(r collected) bool { return strings.Contains(r.Body, `"deny"`) })]
		var e audit.Event
		w.Must(json.Unmarshal([]byte(refusal.Body), &e))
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
	w, c := e2e.NewWorld(t, false), &fakeCollector{}
	w.Net.Mux.Handle("POST otel.test/tenant/v1/logs", c)
	w.Env = append(w.Env, "OTEL_KEY=made-up-key")
	w.Policy(`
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
	w.Inside(`env; for i in $(seq 20); do curl -s http://blocked.test/$i; done`).Omits("made-up-key")
	w.Postern("log", "export").Exits(1).Says("otel.test answered 401").Omits("made-up-key")
	c.set(func(w http.ResponseWriter, _ *http.Request, _ int) bool {
		fmt.Fprint(w, "<html>Please sign in</html>")
		return false
	})
	w.Postern("log", "export").Exits(1).Says("it is no collector")

	// Retention doesn't take a log that waits, and a position that a power cut emptied costs no event.
	want := storedLines(w)
	logs, _ := filepath.Glob(w.Path("~/.local/state/postern/workspaces/*/logs/*.jsonl"))
	positions, _ := filepath.Glob(w.Path("~/.local/state/postern/export/*/*.position"))
	w.Must(os.Remove(logs[0]))
	w.Write(positions[0], `{"v":2}`)
	w.Postern("log", "export").Says("needs a newer postern")
	w.Write(positions[0], "")
	c.set(func(w http.ResponseWriter, r *http.Request, size int) bool {
		if size > 4000 {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
		return size <= 4000 && r.Header.Get("Authorization") == "Bearer made-up-key"
	})
	w.Postern("log", "export").Succeeds().Says(fmt.Sprintf("siem: sent %d", len(want)))
	awaitExported(w, want, c.got)
	wantNothingQueued(w)

	// One event that is too large holds no other up.
	w.Inside("exit 7 #" + strings.Repeat("long ", 2000))
	w.Postern("log", "export").Succeeds()
	if got := c.got(); !strings.Contains(got[len(got)-1], `"exit":7`) {
		t.Errorf("the last event is %s", got[len(got)-1])
	}
}

func TestExportSendsEachRunOfASharedLogOnce(t *testing.T) {
	t.Parallel()
	w, c := e2e.NewWorld(t, false), &fakeCollector{}
	w.Net.Mux.Handle("POST otel.test/v1/logs", c)
	w.Write("~/logs/keep", "")
	log := w.Path("~/logs/shared.jsonl")
	w.Inside("true", "--log", log).Succeeds()
	before := len(wholeLines(log))
	w.Policy(`
		audit {
			export "siem" { otlp = "https://otel.test/v1/logs" }
		}`)
	c.set(func(w http.ResponseWriter, _ *http.Request, _ int) bool {
		w.WriteHeader(http.StatusBadGateway)
		return false
	})
	w.Inside("true", "--log", log).Succeeds()
	w.Inside("true", "--log", log).Succeeds()
	c.set(func(http.ResponseWriter, *http.Request, int) bool { return true })
	w.Postern("log", "export").Succeeds()
	if got, want := c.got(), wholeLines(log)[before:]; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// Not with the ossl driver, which closes each socket twice, and so at times an output file.
func TestRsyslogGetsEveryEventAcrossAnOutage(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("rsyslogd")
	certificate, key := w.Net.KeyPair("syslog.test")
	dir := w.Path("~/syslog")
	w.Write(dir+"/cert.pem", string(certificate))
	w.Write(dir+"/key.pem", string(key))
	w.Write(dir+"/rsyslog.conf", strings.ReplaceAll(`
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
	w.Policy(`
		audit {
			export "imtcp" { syslog = "tls://syslog.test" }
			export "imptcp" { syslog = "tcp://syslog.test" }
			export "imuxsock" { syslog = "unix://` + dir + `/socket" }
		}`)
	w.Inside("curl -s http://blocked.test/ünï").Says("some events are not sent yet")

	rsyslog := w.Command("rsyslogd", "-n", "-iNONE", "-f", dir+"/rsyslog.conf")
	w.Must(w.Net.StartFar(rsyslog))
	t.Cleanup(func() { stopServer(rsyslog) })
	w.Eventually("rsyslog to take the backlog", func() bool { return w.Postern("log", "export").Status == 0 })
	w.Inside("curl -s http://blocked.test/")
	w.Postern("log", "export").Succeeds()
	for _, input := range []string{"imtcp", "imptcp", "imuxsock"} {
		t.Log("through", input)
		awaitExported(w, storedLines(w), func() (lines []string) {
			for _, line := range wholeLines(dir + "/" + input) {
				lines = append(lines, strings.TrimSpace(line))
			}
			return lines
		})
	}
	wantNothingQueued(w)
}

func stopServer(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}

// Writing to a socket succeeds long before the server has read anything.
func TestSyslogServerThatDiesUnreadCostsNoEvent(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	l := w.Net.Listen(":514")
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_, _ = conn.Read(make([]byte, 1))
			conn.Close()
		}
	}()
	w.Policy(`
		audit {
			export "siem" { syslog = "tcp://syslog.test" }
		}`)
	w.Inside("true").Succeeds().Says("some events are not sent yet")
	w.Postern("log", "export").Exits(1).Says("did not confirm the events")
}
