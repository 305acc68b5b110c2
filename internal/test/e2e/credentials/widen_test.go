//go:build linux

package credentials

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

const (
	anthropicGet = `curl -sS -H "X-Api-Key: $ANTHROPIC_API_KEY" https://api.anthropic.com`
	bearerGet    = `curl -sS -H "Authorization: Bearer $API_KEY" `
	onlyV1       = `paths = ["/v1/**"]`
)

func widening(host, name string) string {
	return fmt.Sprintf("allow \"more\" {\nhosts = [%q]\npaths = [\"/v2/**\"]\ncredentials = [%q]\n}\n", host, name)
}

func TestThePrintedRemedyWidensAPresetsKey(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(w.Env, "ANTHROPIC_API_KEY="+e2e.Key, "CLAUDE_CODE_OAUTH_TOKEN=made-up-other-token")
	r := w.StartShell("--use", "claude-code")
	w.PrintedRemedy(r.Do(anthropicGet + "/v1/files").Says("--credential anthropic-api/key")).Omits("note:")
	r.Do(anthropicGet + "/v1/files; " + anthropicGet + "/v1/files/other")
	w.WantKeySentTo("GET api.anthropic.com/v1/files")

	// The control: a rule that names no credential adds none, and the log says so.
	w.Postern("allow", "api.anthropic.com", "--method", "GET", "--path", "/v1/skills").Succeeds()
	r.Do(anthropicGet + "/v1/skills")
	r.Wait()
	w.WantKeySentTo("GET api.anthropic.com/v1/files")
	if e := w.WantLogged(audit.Event{Path: "/v1/skills", Decision: audit.Allow}); !strings.Contains(e.Message, "without a secret, as credential.anthropic-api/key") {
		t.Errorf("the log says %q", e.Message)
	}
	w.Postern("log", "--blocked").Says("--path /v1/files/other --credential anthropic-api/key")
}

func TestAnApprovalAddsTheCredentialThatItShows(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(w.Env, "API_KEY="+e2e.Key)
	w.Policy("mode = \"ask\"\n" + e2e.Credential("api", "api.test", onlyV1))
	r := w.StartShell()
	answer := func(path string, args ...string) {
		r.Begin(bearerGet + "https://api.test" + path)
		q := w.AwaitQuestion(1)
		w.Postern("approvals").Says(`USES THE CREDENTIAL "api"`)
		w.Postern(append(args, q.ID)...).Succeeds()
		r.End()
	}
	answer("/once", "approve")
	answer("/once", "reject", "--run")
	answer("/run", "approve", "--run")
	r.Do(bearerGet + "https://api.test/run")
	w.WantKeySentTo("GET api.test/once", "GET api.test/run", "GET api.test/run")
}

func TestACredentialForOneMorePathLeavesThePresetsKey(t *testing.T) {
	t.Parallel()
	for _, variable := range []string{`env = "ANTHROPIC_API_KEY"`, ""} {
		w := e2e.NewWorld(t, false)
		w.Env = append(w.Env, "ANTHROPIC_API_KEY="+e2e.Key, "OWN=made-up-own-key")
		w.Policy(`use = ["anthropic-api"]
credential "files" {
  hosts  = ["api.anthropic.com"]
  paths  = ["/v1/files", "/v1/models/mine"]
  header = "X-Api-Key"
  secret = env("OWN")
  ` + variable + "\n}")
		w.Inside(`for path in messages files models/mine; do ` + anthropicGet + `/v1/$path; done`)
		var got []string
		for _, q := range w.Net.Requests() {
			got = append(got, q.Header.Get("X-Api-Key"))
		}
		if want := e2e.Key + " made-up-own-key made-up-own-key"; strings.Join(got, " ") != want {
			t.Errorf("with %q the origin got %q, want %s", variable, got, want)
		}
	}
}

func TestAProjectWidensOnlyItsOwnCredentials(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(w.Env, "API_KEY="+e2e.Key)
	w.Policy(e2e.Credential("api", "api.test", onlyV1))
	w.Write("postern.hcl", widening("api.test", "api"))
	w.Postern("check").Says("only a rule in your own policy can widen it")
	w.Inside(bearerGet+"https://api.test/v2/users", "--trust").Succeeds()
	w.WantLogged(audit.Event{Path: "/v2/users", Decision: audit.Allow})
	w.WantKeySentTo()

	w.Policy("")
	w.Write("postern.hcl", e2e.Credential("api", "api.test", onlyV1)+widening("api.test", "api"))
	w.Postern("check").Succeeds().Omits("warning")
	w.Inside(bearerGet+"https://api.test/v2/own", "--trust")
	w.WantKeySentTo("GET api.test/v2/own")
}

func TestNoPlaceholderLeaves(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(w.Env, "GEMINI_API_KEY="+e2e.Key)
	const models = "https://generativelanguage.googleapis.com/v1beta/models"
	r := w.StartShell("--use", "gemini-api")
	placeholder := strings.TrimSpace(r.Do("echo $GEMINI_API_KEY").Stdout)
	for _, c := range []struct{ args, query, header, kept string }{
		{args: `"URL?alt=sse&key=$K&a=b"`, query: "?alt=sse&a=b"},
		{args: `"URL?key=AIzaSomeoneElses"`},
		{args: `"URL?bad=%zz&other=%41${K#A}"`, query: "?bad=%zz"},
		{args: `URL -H "X-Custom: token $K" -H "X-Custom: plain"`, header: "X-Custom", kept: "plain"},
		{args: `URL -b "a=1; token=$K; b=2"`, header: "Cookie", kept: "a=1; b=2"},
		{args: `URL -H "Sec-WebSocket-Protocol: chat, key.$K"`, header: "Sec-WebSocket-Protocol", kept: "chat"},
		{args: `URL -u "$K:$K"`},
	} {
		r.Do("K=$GEMINI_API_KEY; curl -fsS " + strings.Replace(c.args, "URL", models, 1)).Succeeds()
		all := w.Net.Requests()
		last := all[len(all)-1]
		user, password, _ := (&http.Request{Header: last.Header}).BasicAuth()
		if last.URI != "/v1beta/models"+c.query || w.LastHeader(c.header) != c.kept || strings.Contains(fmt.Sprint(last, user), placeholder) ||
			w.LastHeader("X-Goog-Api-Key") != e2e.Key && password != e2e.Key {
			t.Errorf("%s: the origin got %+v", c.args, last)
		}
	}
	sent := len(w.Net.Requests())
	r.Do("curl -sS " + models + "/$GEMINI_API_KEY").Says("its path holds the placeholder of credential.gemini-api/key")
	if len(w.Net.Requests()) != sent {
		t.Error("a path with a placeholder was sent")
	}
}
