//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

const (
	anthropicGet = `curl -sS -H "X-Api-Key: $ANTHROPIC_API_KEY" https://api.anthropic.com`
	bearerGet    = `curl -sS -H "Authorization: Bearer $API_KEY" `
	onlyV1       = `paths = ["/v1/**"]`
)

func widening(host, name string) string {
	return fmt.Sprintf("allow \"more\" {\nhosts = [%q]\npaths = [\"/v2/**\"]\ncredentials = [%q]\n}\n", host, name)
}

// printedRemedy runs the postern allow command that a refusal has printed.
func (w *world) printedRemedy(refusal result) result {
	w.Helper()
	_, line, found := strings.Cut(refusal.stdout, "outside the sandbox: postern allow ")
	refusal.check(found, "a postern allow command")
	line, _, _ = strings.Cut(line, "\n")
	return w.outside(binary() + " allow " + line).succeeds()
}

func TestThePrintedRemedyWidensAPresetsKey(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.env = append(w.env, "ANTHROPIC_API_KEY="+key, "CLAUDE_CODE_OAUTH_TOKEN=made-up-other-token")
	r := w.liveRun("--use", "claude-code")
	w.printedRemedy(r.do(anthropicGet + "/v1/files").says("--credential anthropic-api/key")).omits("note:")
	r.do(anthropicGet + "/v1/files; " + anthropicGet + "/v1/files/other")
	w.wantKeyed("GET api.anthropic.com/v1/files")

	// The control: a rule that names no credential adds none, and the log says so.
	w.postern("allow", "api.anthropic.com", "--method", "GET", "--path", "/v1/skills").succeeds()
	r.do(anthropicGet + "/v1/skills")
	r.wait()
	w.wantKeyed("GET api.anthropic.com/v1/files")
	if e := w.logged(audit.Event{Path: "/v1/skills", Decision: audit.Allow}); !strings.Contains(e.Message, "without a secret, as credential.anthropic-api/key") {
		t.Errorf("the log says %q", e.Message)
	}
	w.postern("log", "--blocked").says("--path /v1/files/other --credential anthropic-api/key")
}

func TestThePrintedRemedyWidensACapturedLogIn(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.withLogIn()
	w.policy(strings.Replace(loginPolicy, "  capture {", "paths = [\"/token\", \"/revoke\"]\ncapture {", 1))
	w.printedRemedy(w.inside(logIn + "use").says("--credential app"))
	w.inside(loginShell + "use").says("welcome, [Bearer sk-ant-oat01-").omits(realPart)
}

func TestAnApprovalAddsTheCredentialThatItShows(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.env = append(w.env, "API_KEY="+key)
	w.policy("mode = \"ask\"\n" + credential("api", "api.test", onlyV1))
	r := w.liveRun()
	answer := func(path string, args ...string) {
		r.begin(bearerGet + "https://api.test" + path)
		q := w.awaitQuestion(1)
		w.postern("approvals").says(`USES THE CREDENTIAL "api"`)
		w.postern(append(args, q.ID)...).succeeds()
		r.end()
	}
	answer("/once", "approve")
	answer("/once", "reject", "--run")
	answer("/run", "approve", "--run")
	r.do(bearerGet + "https://api.test/run")
	w.wantKeyed("GET api.test/once", "GET api.test/run", "GET api.test/run")
}

func TestACredentialForOneMorePathLeavesThePresetsKey(t *testing.T) {
	t.Parallel()
	for _, variable := range []string{`env = "ANTHROPIC_API_KEY"`, ""} {
		w := newWorld(t, false)
		w.env = append(w.env, "ANTHROPIC_API_KEY="+key, "OWN=made-up-own-key")
		w.policy(`use = ["anthropic-api"]
credential "files" {
  hosts  = ["api.anthropic.com"]
  paths  = ["/v1/files", "/v1/models/mine"]
  header = "X-Api-Key"
  secret = env("OWN")
  ` + variable + "\n}")
		w.inside(`for path in messages files models/mine; do ` + anthropicGet + `/v1/$path; done`)
		var got []string
		for _, q := range w.net.Requests() {
			got = append(got, q.Header.Get("X-Api-Key"))
		}
		if want := key + " made-up-own-key made-up-own-key"; strings.Join(got, " ") != want {
			t.Errorf("with %q the origin got %q, want %s", variable, got, want)
		}
	}
}

func TestAProjectWidensOnlyItsOwnCredentials(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.env = append(w.env, "API_KEY="+key)
	w.policy(credential("api", "api.test", onlyV1))
	w.write("postern.hcl", widening("api.test", "api"))
	w.postern("check").says("only a rule in your own policy can widen it")
	w.inside(bearerGet+"https://api.test/v2/users", "--trust").succeeds()
	w.logged(audit.Event{Path: "/v2/users", Decision: audit.Allow})
	w.wantKeyed()

	w.policy("")
	w.write("postern.hcl", credential("api", "api.test", onlyV1)+widening("api.test", "api"))
	w.postern("check").succeeds().omits("warning")
	w.inside(bearerGet+"https://api.test/v2/own", "--trust")
	w.wantKeyed("GET api.test/v2/own")
}

func TestNoPlaceholderLeaves(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.env = append(w.env, "GEMINI_API_KEY="+key)
	const models = "https://generativelanguage.googleapis.com/v1beta/models"
	r := w.liveRun("--use", "gemini-api")
	placeholder := strings.TrimSpace(r.do("echo $GEMINI_API_KEY").stdout)
	for _, c := range []struct{ args, query, header, kept string }{
		{args: `"URL?alt=sse&key=$K&a=b"`, query: "?alt=sse&a=b"},
		{args: `"URL?key=AIzaSomeoneElses"`},
		{args: `"URL?bad=%zz&other=%41${K#A}"`, query: "?bad=%zz"},
		{args: `URL -H "X-Custom: token $K" -H "X-Custom: plain"`, header: "X-Custom", kept: "plain"},
		{args: `URL -b "a=1; token=$K; b=2"`, header: "Cookie", kept: "a=1; b=2"},
		{args: `URL -H "Sec-WebSocket-Protocol: chat, key.$K"`, header: "Sec-WebSocket-Protocol", kept: "chat"},
		{args: `URL -u "$K:$K"`},
	} {
		r.do("K=$GEMINI_API_KEY; curl -fsS " + strings.Replace(c.args, "URL", models, 1)).succeeds()
		all := w.net.Requests()
		last := all[len(all)-1]
		user, password, _ := (&http.Request{Header: last.Header}).BasicAuth()
		if last.URI != "/v1beta/models"+c.query || w.lastHeader(c.header) != c.kept || strings.Contains(fmt.Sprint(last, user), placeholder) ||
			w.lastHeader("X-Goog-Api-Key") != key && password != key {
			t.Errorf("%s: the origin got %+v", c.args, last)
		}
	}
	sent := len(w.net.Requests())
	r.do("curl -sS " + models + "/$GEMINI_API_KEY").says("its path holds the placeholder of credential.gemini-api/key")
	if len(w.net.Requests()) != sent {
		t.Error("a path with a placeholder was sent")
	}
}
