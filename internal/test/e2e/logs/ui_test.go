//go:build linux

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/testnet"
)

// A uiServer is postern ui, as a program on its machine sees it.
type uiServer struct {
	*process
	link, origin string
	key          string // once it has been entered
	client       *http.Client
}

const uiLinkPattern = `(http://127\.0\.0\.1:\d+)/\?token=[A-Z2-7]{26}`

func (w *world) startUI(flags ...string) *uiServer {
	w.Helper()
	p := w.start(w.lasting(w.command(append([]string{binary(), "ui", "--no-open"}, flags...)...)))
	line, _ := p.stdout.ReadString('\n')
	found := regexp.MustCompile(`^` + uiLinkPattern + `\n$`).FindStringSubmatch(line)
	if found == nil {
		w.Fatalf("the first line is %q\n%s", line, p.wait().stderr)
	}
	return &uiServer{process: p, link: strings.TrimSpace(line), origin: found[1], client: w.nearClient()}
}

func (w *world) nearClient() *http.Client {
	transport := &http.Transport{DialContext: func(_ context.Context, _, address string) (net.Conn, error) { return w.net.DialNear(address) }}
	w.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: patience}
}

// stop wants a clean end, with no word from the race detector.
func (u *uiServer) stop() {
	u.Helper()
	u.must(u.cmd.Process.Signal(os.Interrupt))
	u.wait().succeeds()
}

type uiResponse struct {
	status int
	header http.Header
	body   string
}

// send takes headers as names and values in turn.
func (u *uiServer) send(method, url, body string, headers ...string) uiResponse {
	u.Helper()
	q, err := http.NewRequest(method, url, strings.NewReader(body))
	u.must(err)
	for i := 0; i < len(headers); i += 2 {
		q.Header.Set(headers[i], headers[i+1])
	}
	q.Host = q.Header.Get("Host")
	r, err := u.client.Do(q)
	u.must(err)
	defer r.Body.Close()
	data, err := io.ReadAll(r.Body)
	u.must(err)
	return uiResponse{r.StatusCode, r.Header, string(data)}
}

func (r uiResponse) key() string {
	_, rest, _ := strings.Cut(r.body, `data-key="`)
	key, _, _ := strings.Cut(rest, `"`)
	return key
}

func (u *uiServer) enter() *uiServer {
	u.Helper()
	if u.key = u.send("GET", u.link, "").key(); u.key == "" {
		u.Fatal("the link gave no key")
	}
	return u
}

// uiCall returns a route's reply, or its error.
func uiCall[Reply any](u *uiServer, route, request string) (Reply, string) {
	u.Helper()
	var answer struct {
		Reply Reply
		Error string
	}
	r := u.send("POST", u.origin+"/api/"+route, request, "Postern-Key", u.key)
	if err := json.Unmarshal([]byte(r.body), &answer); err != nil {
		u.Fatalf("%s: %d %s", route, r.status, r.body)
	}
	return answer.Reply, answer.Error
}

type uiWorkspace struct {
	Runs      []struct{ ID string }
	Questions []struct{ ID string }
}

type uiBlock struct {
	ID, Count             int
	Subject, Remedy, Note string
	Monitored             bool
}

type uiOverview struct {
	Events   int
	Progress float64
	Total    struct{ Allowed, Monitored int }
	Blocks   []uiBlock
}

type uiOffer struct{ ID, Rule, File string }

// block waits for the newest run to have a group with a subject and a remedy.
func (u *uiServer) block(subject, remedy string) (run string, found uiBlock) {
	u.Helper()
	u.eventually(subject+" is "+remedy, func() bool {
		workspace, _ := uiCall[uiWorkspace](u, "workspace", "{}")
		run = workspace.Runs[0].ID
		overview, _ := uiCall[uiOverview](u, "overview", fmt.Sprintf(`{"run":%q}`, run))
		for _, found = range overview.Blocks {
			if found.Subject == subject && found.Remedy == remedy {
				return true
			}
		}
		return false
	})
	return run, found
}

// offerFor waits for a block that can be allowed, and returns the request that adds its rule.
func (u *uiServer) offerFor(subject string) string {
	u.Helper()
	run, b := u.block(subject, "allowable")
	offer, problem := uiCall[uiOffer](u, "offer", fmt.Sprintf(`{"run":%q,"block":%d}`, run, b.ID))
	if problem != "" {
		u.Fatal(problem)
	}
	return fmt.Sprintf(`{"offer":%q}`, offer.ID)
}

func (w *world) ownPolicyText() string {
	files, _ := filepath.Glob(w.path("~/.config/postern/workspaces/*.hcl"))
	if len(files) != 1 {
		return ""
	}
	return w.read(files[0])
}

func TestUIOpensOnlyToItsToken(t *testing.T) {
	eachUser(t, func(w *world) {
		w.inside("curl -s https://private-name.test/; postern ui --no-open").exits(1).says("run it outside").omits("token=")
		u := w.startUI()
		want := func(what string, status int, r uiResponse) uiResponse {
			w.Helper()
			if r.status != status || status != http.StatusOK && (r.key() != "" || strings.Contains(r.body, "private-name")) {
				w.Errorf("%s: got %d, want %d and, unless 200, nothing of worth\n%.300s", what, r.status, status, r.body)
			}
			return r
		}
		_, token, _ := strings.Cut(u.link, "=")
		_, port, _ := net.SplitHostPort(strings.TrimPrefix(u.origin, "http://"))
		want("no token", 401, u.send("GET", u.origin+"/", ""))
		want("an empty token", 401, u.send("GET", u.origin+"/?token=", ""))
		want("a wrong token", 401, u.send("GET", u.link+"A", ""))
		want("a rebound name", 403, u.send("GET", u.link, "", "Host", "rebound.test:"+port))
		want("a prefetch", 401, u.send("GET", u.link, "", "Sec-Purpose", "prefetch"))
		want("the token as a key", 401, u.send("POST", u.origin+"/api/workspace", "{}", "Postern-Key", token))

		first := want("the link, which none of that used up", 200, u.send("GET", u.link, ""))
		want("the link again", 401, u.send("GET", u.link, ""))
		want("an empty token, once there is none", 401, u.send("GET", u.origin+"/?token=", ""))
		for _, route := range []string{"workspace", "overview", "timeline", "policy", "offer", "allow", "answer"} {
			url, key := u.origin+"/api/"+route, first.key()
			want(route+" with no key", 401, u.send("POST", url, "{}"))
			want(route+" with a wrong key", 401, u.send("POST", url, "{}", "Postern-Key", key[1:]))
			for _, host := range []string{"rebound.test:" + port, "127.0.0.1.rebound.test:" + port, "127.0.0.1:1", "127.0.0.1"} {
				want(route+" as "+host, 403, u.send("POST", url, "{}", "Postern-Key", key, "Host", host))
			}
			for _, origin := range []string{"https://other.test", "http://127.0.0.1:3000", "null"} {
				want(route+" from "+origin, 403, u.send("POST", url, "{}", "Postern-Key", key, "Origin", origin))
			}
			want(route, 200, u.send("POST", url, "{}", "Postern-Key", key, "Origin", u.origin))
		}
		for _, path := range []string{"/favicon.ico", "/index.html", "/api/", "/api/../page/index.html"} {
			want(path, 401, u.send("GET", u.origin+path, ""))
		}

		for name, value := range map[string]string{"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "Set-Cookie": ""} {
			if got := first.header.Get(name); got != value {
				w.Errorf("%s is %q, want %q", name, got, value)
			}
		}
		csp := first.header.Get("Content-Security-Policy")
		if !strings.Contains(csp, "default-src 'none'") || !strings.Contains(csp, "frame-ancestors 'none'") || strings.Contains(csp, "unsafe") {
			w.Errorf("the CSP is %q", csp)
		}
		if conn, err := w.net.DialNear(net.JoinHostPort(testnet.NearAddr.String(), port)); err == nil {
			conn.Close()
			w.Error("the page answers on the machine's own address")
		}
		u.stop()
	})
}

func TestUIPrintsAFreshLinkOnEnter(t *testing.T) {
	eachUser(t, func(w *world) {
		term := w.onTerminal(w.command(binary(), "ui", "--no-open", "--port", "7391"))
		term.await("Enter prints another")
		term.press("\n")
		var links []string
		w.eventually("there is a second link", func() bool {
			links = regexp.MustCompile(uiLinkPattern).FindAllString(term.text(), -1)
			return len(links) == 2
		})
		u := &uiServer{process: &process{world: w}, client: w.nearClient()}
		if old, fresh := u.send("GET", links[0], ""), u.send("GET", links[1], ""); old.status != 401 || fresh.status != 200 {
			w.Errorf("the replaced link gave %d, and the fresh one %d", old.status, fresh.status)
		}
		w.postern("ui", "--no-open", "--port", "7391").exits(1).says("address already in use")
		w.postern("ui", "--no-open", "--file", "none.jsonl").exits(1).says("none.jsonl", "no such file")
	})
}

func TestUIOpensNoPlantedBrowser(t *testing.T) {
	eachUser(t, func(w *world) {
		for _, name := range []string{"browser", "~/bin/browser"} {
			w.write(name, "#!/bin/sh\necho \"$1\" >\"$0.tmp\"; mv \"$0.tmp\" \"$0.opened\"\n")
			w.must(os.Chmod(w.path(name), 0o755))
		}
		w.env = append(w.env, "BROWSER="+w.path("browser")+":"+w.path("~/bin/browser"))
		u := w.startUI("--no-open=false")
		w.eventually("the user's browser has run", func() bool { _, err := os.Stat(w.path("~/bin/browser.opened")); return err == nil })
		if got := strings.TrimSpace(w.read("~/bin/browser.opened")); got != u.link {
			w.Errorf("the browser got %q, want %q", got, u.link)
		}
		if _, err := os.Stat(w.path("browser.opened")); err == nil {
			w.Error("the workspace's browser ran")
		}
	})
}

func TestUIKeepsItsPortMarked(t *testing.T) {
	eachUser(t, func(w *world) {
		w.startUI("--port", "7391")
		mark := w.path("~/.local/state/postern/control/port-7391")
		w.must(os.Remove(mark))
		w.eventually("the mark is back", func() bool { _, err := os.Stat(mark); return err == nil })
	})
}

func TestUIOffersARuleOnlyWhereItHelps(t *testing.T) {
	eachUser(t, func(w *world) {
		w.net.Name("intranet.test", "10.1.2.3")
		w.policy(`deny "ads" { hosts = ["ads.test"] }
			allow "intranet" { hosts = ["intranet.test"] }
			allow "read" {
				hosts   = ["api.test"]
				methods = ["GET"]
			}`)
		w.inside(`curl -s https://ads.test/ https://intranet.test/; curl -s -X PUT https://api.test/v1/a https://api.test/v1/a 'https://api.test/**'`)
		u := w.startUI().enter()
		for subject, note := range map[string]string{
			"ads.test:443": "change deny.ads", "intranet.test:443": "name the address", "PUT api.test:443/**": "no rule can name just this",
		} {
			run, b := u.block(subject, "manual")
			if offer, problem := uiCall[uiOffer](u, "offer", fmt.Sprintf(`{"run":%q,"block":%d}`, run, b.ID)); problem == "" || !strings.Contains(b.Note, note) {
				w.Errorf("%s has the note %q and the offer %q", subject, b.Note, offer.Rule)
			}
		}
		if _, problem := uiCall[struct{}](u, "allow", `{"offer":"","rule":"allow \"all\" { hosts = [\"*\"] }"}`); problem == "" || w.ownPolicyText() != "" {
			w.Errorf("a rule that was never shown was taken: %s", w.ownPolicyText())
		}

		// The label is taken, by a rule that is about something else.
		w.policy(w.read("~/.config/postern/policy.hcl") + "\nallow \"PUT api.test /v1/a\" { hosts = [\"other.test\"] }")
		run, b := u.block("PUT api.test:443/v1/a", "allowable")
		offer, problem := uiCall[uiOffer](u, "offer", fmt.Sprintf(`{"run":%q,"block":%d,"for":"1h"}`, run, b.ID))
		if b.Count != 2 || !strings.Contains(offer.Rule, "expires") || w.ownPolicyText() != "" {
			w.Fatalf("%+v has the offer %+v %s", b, offer, problem)
		}
		if _, problem := uiCall[struct{}](u, "allow", fmt.Sprintf(`{"offer":%q}`, offer.ID)); !strings.HasSuffix(w.read(offer.File), "\n"+offer.Rule+"\n") {
			w.Errorf("shown:\n%s\nadded:\n%s%s", offer.Rule, w.ownPolicyText(), problem)
		}
		u.block("PUT api.test:443/v1/a", "mended")
		w.inside("curl -fs -X PUT https://api.test/v1/a").succeeds()
		w.inside("curl -fs -X PUT https://api.test/v1/b").fails()
		u.stop()
	})
}

func TestUIBelievesNoUntrustedPolicy(t *testing.T) {
	eachUser(t, func(w *world) {
		w.inside("curl -fs https://docs.test/", "--mode", "monitor").succeeds()
		w.write("postern.hcl", `allow "planted" { hosts = ["docs.test"] }`)
		u := w.startUI().enter()
		if _, b := u.block("docs.test:443", "allowable"); !b.Monitored || b.Count != 1 {
			w.Errorf("got %+v, want one monitored connection", b)
		}
		if got := u.send("POST", u.origin+"/api/policy", "{}", "Postern-Key", u.key).body; !strings.Contains(got, "not trusted") || strings.Contains(got, "planted") {
			w.Errorf("the policy is %s", got)
		}
		w.postern("trust").succeeds()
		u.block("docs.test:443", "mended")
	})
}

func TestUIAnswersOnlyForItsWorkspace(t *testing.T) {
	t.Parallel()
	w := newWorld(t, true)
	w.policy(`approver { timeout = "10m" }`)
	own := w.startUI().enter()
	p := w.start(w.sandboxed("curl -fs https://docs.test/", "--mode", "ask"))
	var seen uiWorkspace
	w.eventually("the question is there", func() bool {
		seen, _ = uiCall[uiWorkspace](own, "workspace", "{}")
		return len(seen.Questions) == 1
	})
	answer := fmt.Sprintf(`{"id":%q,"decision":"allow","scope":"always"}`, seen.Questions[0].ID)

	w.write("~/code/other/file", "")
	w.cwd = w.path("~/code/other")
	other := w.startUI().enter()
	w.cwd = w.work
	if seen, _ := uiCall[uiWorkspace](other, "workspace", "{}"); len(seen.Questions)+len(seen.Runs) > 0 {
		w.Errorf("another workspace's page has %+v", seen)
	}
	if _, problem := uiCall[struct{}](other, "answer", answer); problem == "" {
		w.Error("another workspace's page answered")
	}
	w.eventually("its own page has answered", func() bool { _, problem := uiCall[struct{}](own, "answer", answer); return problem == "" })
	p.wait().prints("hello from docs.test")
	if e := w.logged(audit.Event{Kind: audit.Approval}); !strings.HasPrefix(e.By, "page:") || !strings.Contains(w.ownPolicyText(), "docs.test") {
		w.Errorf("the answer is %+v, and the policy %q", e, w.ownPolicyText())
	}
}

func TestUICountsNoSilentRunAsReloaded(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	r := w.liveRun()
	r.do("curl -fs https://docs.test/").fails()
	u := w.startUI().enter()
	add := u.offerFor("docs.test:443")
	w.must(r.cmd.Process.Signal(syscall.SIGSTOP))
	w.eventually("it has stopped", func() bool {
		return strings.Contains(w.postern("allow", "other.test").stderr, "suspended or overloaded")
	})
	got, problem := uiCall[struct {
		Reloaded int
		Problems []string
	}](u, "allow", add)
	if got.Reloaded != 0 || len(got.Problems) != 1 {
		t.Errorf("got %+v %s", got, problem)
	}
}

func TestUIUndoesNoDenyThatItDidNotShow(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.inside("curl -fs https://docs.test/").fails()
	u := w.startUI().enter()
	add := u.offerFor("docs.test:443")
	w.postern("deny", "docs.test").succeeds()
	before := w.ownPolicyText()
	if _, problem := uiCall[struct{}](u, "allow", add); !strings.Contains(problem, "deny.docs.test") || w.ownPolicyText() != before {
		t.Errorf("got %q, and the policy\n%s", problem, w.ownPolicyText())
	}
}

func TestUIKnowsWhatNoRuleMends(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.inside("getent hosts nas.home.arpa 203.0.113.7")
	u := w.startUI().enter()
	u.block("nas.home.arpa", "allowable")
	u.block("7.113.0.203.in-addr.arpa", "manual")

	r := w.liveRun("--mode", "ask")
	r.begin("curl -fs https://docs.test/")
	w.postern("reject", "--run", w.awaitQuestion(1).ID).succeeds()
	r.end().fails()
	r.do("curl -fs https://docs.test/").fails()
	if _, b := u.block("docs.test:443", "manual"); !strings.Contains(b.Note, "rejected for the rest of this run") {
		t.Errorf("got %+v", b)
	}
}

func TestUICountsAPlainRequestOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.policy(`allow "docs" { hosts = ["docs.test", "docs.test:8080"] }`)
	w.inside(`curl -fs http://docs.test/ https://docs.test/ && curl -fsp http://docs.test/ &&
		curl -fs --noproxy '*' http://docs.test/a http://docs.test/b http://docs.test:8080/ http://other.test/`, "--mode", "monitor").succeeds()
	u := w.startUI().enter()
	run, _ := u.block("other.test:80", "allowable")
	var got uiOverview
	w.eventually("the log is read", func() bool {
		got, _ = uiCall[uiOverview](u, "overview", fmt.Sprintf(`{"run":%q}`, run))
		return got.Events == len(w.events())
	})
	if got.Total.Allowed != 6 || got.Total.Monitored != 1 || got.Blocks[0].Count != 1 {
		t.Errorf("got %+v, want 6 allowed and 1 monitored", got)
	}
}
