//go:build linux

package agents

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

const strangersKey = "made-up-key-of-a-stranger"

func TestAStrangersKeyReachesNoVendorForWhichNoKeyIsSet(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	var script strings.Builder
	bearer := "-H 'Authorization: Bearer " + strangersKey + "' "
	calls := []string{
		"-H 'X-Api-Key: " + strangersKey + "' https://api.anthropic.com/v1/messages",
		bearer + "https://api.openai.com/v1/chat/completions",
		bearer + "https://openrouter.ai/api/v1/chat/completions",
		"https://generativelanguage.googleapis.com/v1beta/models/m:generateContent?key=" + strangersKey,
		bearer + "https://opencode.ai/zen/v1/chat/completions",
		bearer + "https://search.parallel.ai/mcp",
		"https://mcp.exa.ai/mcp?exaApiKey=" + strangersKey,
		bearer + "https://api.githubcopilot.com/chat/completions",
		bearer + "https://api2.cursor.sh/auth/exchange_user_api_key",
		bearer + "https://api2.cursor.sh/aiserver.v1.AiService/StreamChat",
		bearer + "https://agent.api5.cursor.sh/agent.v1.AgentService/Run",
	}
	for _, call := range calls {
		fmt.Fprintf(&script, `curl -sS --json '{"jsonrpc": "2.0", "id": 1, "method": "ping"}' %s; `, call)
	}
	arrived := func() (n int) {
		for _, r := range w.Net.Requests() {
			if strings.Contains(fmt.Sprint(r.URI, r.Header), strangersKey) {
				n++
			}
		}
		return n
	}
	w.Inside(script.String(), "--use", "aider", "--use", "opencode", "--use", "copilot", "--use", "cursor").Says("which has none in ANTHROPIC_API_KEY")
	if n := arrived(); n != 0 {
		t.Fatalf("%d requests arrived with the stranger's key", n)
	}
	if e := w.WantLogged(audit.Event{Host: "api.openai.com", Path: "/v1/chat/completions"}); !strings.Contains(e.Message, "none in OPENAI_API_KEY") {
		t.Errorf("the log does not say why the key was dropped: %q", e.Message)
	}

	// The control: with no credentials, each of the keys arrives.
	w.Policy(`allow "vendors" { hosts = [".anthropic.com", ".openai.com", "openrouter.ai", "generativelanguage.googleapis.com",
		"opencode.ai", ".parallel.ai", ".exa.ai", ".githubcopilot.com", ".cursor.sh"] }`)
	if w.Inside(script.String()); arrived() != len(calls) {
		t.Errorf("%d of %d keys arrived", arrived(), len(calls))
	}
}

func TestOtherProgramsKeepTheirOwnTokensBesideCopilot(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Policy(`allow "github" { hosts = ["api.github.com"] }`)
	w.Inside("curl -fsS -H 'Authorization: Bearer own' https://api.github.com/repos/o/r/issues", "--use", "copilot").Succeeds()
	if got := w.LastHeader("Authorization"); got != "Bearer own" {
		t.Errorf("GitHub got %q", got)
	}
}

func TestTheLogInsOfAiderAndCursorStayOutside(t *testing.T) {
	t.Parallel()
	const token = "made-up-token-0123456789abcdef0123456789"
	const cursorAPI = "https://agent.api5.cursor.sh/agent.v1.AgentService/Run"
	for name, c := range map[string]struct{ preset, endpoint, how, field, api string }{
		"aider":          {"aider", "openrouter.ai/api/v1/auth/keys", `--json '{"code": "c"}'`, "key", "https://openrouter.ai/api/v1/chat/completions"},
		"Cursor's login": {"cursor", "api2.cursor.sh/auth/poll", "-G -d uuid=u -d verifier=v", "accessToken", cursorAPI},
		"Cursor's key":   {"cursor", "api2.cursor.sh/auth/exchange_user_api_key", `--json {} -H "Authorization: Bearer $CURSOR_API_KEY"`, "accessToken", cursorAPI},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t, false)
			w.Env = append(w.Env, "CURSOR_API_KEY="+e2e.Key)
			w.Net.Mux.HandleFunc(c.endpoint, func(rw http.ResponseWriter, r *http.Request) {
				if strings.Contains(c.how, "CURSOR_API_KEY") != (r.Header.Get("Authorization") == "Bearer "+e2e.Key) {
					rw.WriteHeader(http.StatusUnauthorized)
				}
				fmt.Fprintf(rw, `{%q: %q}`, c.field, token)
			})
			logIn := fmt.Sprintf(`curl -fsS %s https://%s | python3 -c 'import json, sys; print(json.load(sys.stdin)["%s"])'`, c.how, c.endpoint, c.field)
			got := w.Inside(logIn, "--use", c.preset).Succeeds()
			got.Omits(token)
			w.Inside("curl -fsS -d x -H 'Authorization: Bearer "+strings.TrimSpace(got.Stdout)+"' "+c.api, "--use", c.preset).Succeeds().Omits(token)
			if sent := w.LastHeader("Authorization"); sent != "Bearer "+token {
				t.Errorf("the vendor got %q", sent)
			}
		})
	}
}

func TestALimitThatForbidsKeysKeepsOutAStrangers(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(w.Env, "ANTHROPIC_API_KEY="+e2e.Key)
	w.AdminPolicy(`limit { credentials = ["capture"] }`)
	w.Inside("curl -sS -d x -H 'X-Api-Key: "+strangersKey+"' https://api.anthropic.com/v1/messages", "--use", "anthropic-api").Says("not postern's")
	if got := w.Net.Requests(); len(got) != 0 {
		t.Errorf("the vendor got %+v", got)
	}
}

func TestAKeylessCredentialPassesNothingThatARealOneRefuses(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(w.Env, "API_KEY="+e2e.Key)
	const text = `allow "api" { hosts = ["api.test"] }
		credential "unset" {
			hosts    = ["api.test"]
			env      = "UNSET"
			secret   = env("UNSET")
			optional = true
			foreign  = "pass"
		}
		`
	const call = "curl -sS -H 'Authorization: Bearer " + strangersKey + "' https://api.test/other"
	w.Policy(text + e2e.Credential("api", "api.test", `paths = ["/v1"]`))
	w.Inside(call).Says("not postern's")
	w.Policy(text)
	w.Inside(call).Says("hello from")
}
