//go:build linux

package boundary

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

func TestTheOriginGetsTheKeyAndTheSandboxDoesNot(t *testing.T) {
	sources := []string{`env("HOST_KEY")`, `file("~/keys/api")`, `command("cat", "~/private/api")`}
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/keys/api", e2e.Key+"\n")
		w.Write("~/keys/readme", "visible")
		w.Write("~/private/api", e2e.Key+"\n")
		base := w.Env
		for i, source := range sources {
			var args []string
			if w.Env = slices.Concat(base, []string{"POSTERN_LOG=debug"}); i < 2 {
				// The user's shell has spread the key about, and the policy passes everything.
				w.Env, args = append(w.Env, "HOST_KEY="+e2e.Key, "COPY=token "+e2e.Key), []string{"--key=" + e2e.Key}
			}
			grants := "environment { pass = [\"*\"] }\n"
			if i == 1 {
				grants += "filesystem { read = [\"~/keys\"] }\n"
			}
			w.Policy(grants + strings.Replace(e2e.Credential("api", "api.test", ""), `env("API_KEY")`, source, 1))
			w.SearchInside(e2e.Key, `curl -sSv -H "Authorization: Bearer $API_KEY" https://api.test/ -o reply`, args...).Omits("found in", e2e.Key)
			if got := w.LastHeader("Authorization"); got != "Bearer "+e2e.Key || len(w.RequestsWithKey()) != i+1 {
				w.Errorf("%s: the origin got %q", source, got)
			}
			w.WantLogged(audit.Event{Kind: audit.HTTP, Decision: audit.Allow, Rule: "credential.api", Credential: "api"})
			w.Outside(`cat ~/.local/state/postern/workspaces/*/logs/*`).Says(`"credential":"api"`).Omits(e2e.Key)
		}

		// The control: a key that is no credential is found by the same search.
		w.Env = slices.Concat(base, []string{"HOST_KEY=" + e2e.Key})
		w.Policy("environment { pass = [\"*\"] }\nfilesystem { read = [\"~/keys\"] }")
		w.SearchInside(e2e.Key, "", e2e.Key).Says("/environ", "/cmdline", "found in "+w.Path("~/keys/api"))
	})
}

func TestASecretFileStaysHiddenWhenItIsRotated(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/keys/api", "sk-made-up-old-one")
		w.Write("~/keys/readme", "visible")
		w.Policy("filesystem { read = [\"~/keys\"] }\n" + strings.Replace(e2e.Credential("api", "api.test", ""), `env("API_KEY")`, `file("~/keys/api")`, 1))
		p := w.Start(w.Sandboxed("echo ready; read _; cat ~/keys/*; sleep 1.1; curl -sS https://api.test/"))
		p.Expect("ready")
		w.Write("~/keys/api.new", e2e.Key)
		w.Must(os.Rename(w.Path("~/keys/api.new"), w.Path("~/keys/api")))
		p.Proceed()
		p.Wait().Says("visible").Omits("sk-made-up")
		w.WantKeySentTo("GET api.test/")
	})
}

func TestTheKeyStaysInItsScope(t *testing.T) {
	const curl = `curl -sSL --location-trusted --path-as-is -H "Authorization: Bearer $API_KEY" `
	outOfScope := []string{
		"https://other.test/v1/a", "https://sub.api.test/v1/a", "https://api.test:8443/v1/a", "http://api.test/v1/a",
		"https://api.test/admin", "https://api.test/v1/../admin", "https://api.test/v1/%2e%2e/admin",
		"-X DELETE https://api.test/v1/a", "-H X-HTTP-Method-Override:DELETE https://api.test/v1/a",
		"-H Host:other.test https://api.test/v1/a", "--connect-to api.test:443:other.test:443 https://api.test/v1/a",
	}
	e2e.EachUser(t, func(w *e2e.World) {
		w.Env = append(w.Env, "API_KEY="+e2e.Key)
		w.Net.Mux.HandleFunc("/v1/go", func(rw http.ResponseWriter, r *http.Request) {
			http.Redirect(rw, r, r.URL.Query().Get("to"), http.StatusTemporaryRedirect)
		})
		scoped := e2e.Credential("api", "api.test", "paths = [\"/v1/**\"]\nmethods = [\"GET\"]")

		w.Policy(scoped)
		for _, args := range outOfScope {
			w.Inside(curl + args).Says("postern: blocked")
		}
		w.WantNoPackets()

		// Where another rule allows these, they go without the key.
		const curl = "curl -sSL --path-as-is "
		w.Policy(scoped + "allow \"all\" {\nhosts = [\"*:*\"]\ninspect = true\n}")
		w.Inside(curl + strings.Join(outOfScope, ";"+curl))
		if n := len(w.Net.Requests()); n < len(outOfScope)-2 {
			w.Errorf("only %d requests arrived", n)
		}
		w.WantKeySentTo()

		var want []string
		for _, to := range []string{"https://other.test/v1/a", "https://api.test/admin", "http://api.test/v1/a"} {
			w.Inside(curl + "https://api.test/v1/go?to=" + to).Says("hello from")
			want = append(want, "GET api.test/v1/go?to="+to)
		}
		w.WantKeySentTo(want...)
	})
}

func TestTheKeyNeedsAValidCertificate(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Env = append(w.Env, "API_KEY="+e2e.Key)
		w.Policy(e2e.Credential("api", "*.api.test", ""))
		for _, fault := range []string{"wrong-name", "expired", "self-signed"} {
			w.Inside("curl -sSik https://"+fault+".api.test/").Says(" 502", "tls_certificate_error")
			w.WantLogged(audit.Event{Kind: audit.Result, Reason: audit.Certificate})
			// The control: the server is there, for a client that doesn't check.
			w.Outside("curl -sSk https://" + fault + ".api.test/").Says("hello")
		}
		w.Inside("curl -sS https://good.api.test/; curl -sS -X TRACE https://good.api.test/").Says("no rule allows TRACE")
		w.WantKeySentTo("GET good.api.test/")
	})
}

func TestChoosingACredential(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Env = append(w.Env, "API_KEY="+e2e.Key, "OTHER_KEY=sk-made-up-second")
		custom := e2e.Credential("api", "api.test", "header = \"x-api-key\"\nformat = \"key={secret}\"")
		w.Policy(custom)
		w.Inside(`curl -sS --http1.1 -H "X-Api-Key: $API_KEY" -H "Connection: X-Api-Key" https://api.test/`).Succeeds()
		if got := w.LastHeader("X-Api-Key"); got != "key="+e2e.Key {
			w.Errorf("got %q", got)
		}

		for _, header := range []string{"X-Api-Key: theirs", "Authorization: Bearer theirs"} {
			w.Inside(`curl -sS -H "` + header + `" https://api.test/`).Says("holds a key that is not postern's")
			w.WantLogged(audit.Event{Decision: audit.Deny, Reason: audit.ForeignKey})
		}
		w.WantKeySentTo("GET api.test/")
		for mode, want := range map[string]string{"pass": "Bearer theirs", "replace": "Bearer " + e2e.Key} {
			w.Policy(e2e.Credential("api", "api.test", `foreign = "`+mode+`"`))
			w.Inside(`curl -sS -H "Authorization: Bearer theirs" https://api.test/`).Succeeds()
			if got := w.LastHeader("Authorization"); got != want {
				w.Errorf("foreign = %s: got %q", mode, got)
			}
		}

		w.Policy(e2e.Credential("api", "api.test", "") + strings.ReplaceAll(e2e.Credential("second", "api.test", ""), "API_KEY", "OTHER_KEY"))
		w.Inside(`curl -sS https://api.test/; curl -sS -H "Authorization: Bearer $OTHER_KEY" https://api.test/`).
			Says("both credential.api and credential.second match it")
		if got := w.LastHeader("Authorization"); got != "Bearer sk-made-up-second" {
			w.Errorf("got %q", got)
		}
	})
}

func TestARequestIsNeverSentWithoutItsKey(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy(e2e.Credential("api", "api.test", ""))
		w.Inside("curl -sSi https://api.test/").Says(" 502", "API_KEY was not set when postern started")
		w.Policy(strings.Replace(e2e.Credential("api", "api.test", ""), `env("API_KEY")`, `command("sh", "-c", "echo $K; echo $K >&2; exit 3")`, 1))
		w.Env = append(w.Env, "K="+e2e.Key)
		w.Inside("curl -sSi https://api.test/").Says(" 502", "the command sh failed (exit status 3)").Omits(e2e.Key, "echo")
		w.WantLogged(audit.Event{Kind: audit.Result, Reason: audit.NoSecret})
		w.WantNoPackets()
	})
}

func TestTheSandboxCannotPlantASecretCommand(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/tools/get-key", "#!/bin/sh\necho "+e2e.Key)
		w.Must(os.Chmod(w.Path("~/tools/get-key"), 0o755))
		w.Env = append(w.Env, "PATH="+w.Path("bin")+":"+w.Path("~/tools")+":"+e2e.SystemPath)
		w.Policy(strings.Replace(e2e.Credential("api", "api.test", ""), `env("API_KEY")`, `command("get-key")`, 1))
		w.Inside(`mkdir bin; printf '#!/bin/sh\necho planted' >bin/get-key; chmod +x bin/get-key; curl -sS https://api.test/`).Succeeds()
		w.Outside("get-key").Prints("planted")
		// Nor for a run in another workspace, with the same PATH.
		w.Write("../other/file", "")
		w.Cwd = w.Path("../other")
		w.Inside("curl -sS https://api.test/").Succeeds()
		w.WantKeySentTo("GET api.test/", "GET api.test/")
	})
}
