//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

const key = "sk-made-up-5f2a9c71e3"

func credential(name, host, extra string) string {
	return fmt.Sprintf("credential %q {\nhosts = [%q]\nenv = \"API_KEY\"\nsecret = env(\"API_KEY\")\n%s\n}\n", name, host, extra)
}

// keyed lists the requests that brought the key to an origin.
func (w *world) keyed() []string {
	var got []string
	for _, r := range w.net.Requests() {
		if strings.Contains(fmt.Sprint(r), key) {
			got = append(got, r.Method+" "+r.Host+r.URI)
		}
	}
	return got
}

func (w *world) wantKeyed(want ...string) {
	w.Helper()
	if got := w.keyed(); !slices.Equal(got, want) {
		w.Errorf("the key went to %q, want %q", got, want)
	}
}

func (w *world) lastHeader(name string) string {
	all := w.net.Requests()
	if len(all) == 0 {
		return ""
	}
	return strings.Join(all[len(all)-1].Header.Values(name), "|")
}

// search prints where its stdin's text is found: in any process's environment,
// arguments or open files, or in any readable file. For the sake of time it
// leaves out /usr and /opt, which are the host's own and read-only.
const search = `import os, stat, sys
needle = sys.stdin.readline().strip().encode()
def look(path):
    try:
        if not stat.S_ISREG(os.stat(path).st_mode): return
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as f:
            if needle in (f.read(1 << 24) or b""): print("found in", path)
    except OSError: pass
count = 0
for folder, folders, files in os.walk("/"):
    if folder in ("/usr", "/opt"): folders.clear()
    for name in files:
        if name not in ("kmsg", "pagemap"): look(os.path.join(folder, name)); count += 1
print("searched", count > 100)`

func (w *world) searchInside(before string, args ...string) result {
	w.Helper()
	p := w.start(w.command(append([]string{binary(), "run", "sh", "-c", before + "\n" + python(search), "sh"}, args...)...))
	fmt.Fprintln(p.stdin, key)
	return p.wait().says("searched True")
}

func TestTheOriginGetsTheKeyAndTheSandboxDoesNot(t *testing.T) {
	sources := []string{`env("HOST_KEY")`, `file("~/keys/api")`, `command("cat", "~/private/api")`}
	eachUser(t, func(w *world) {
		w.write("~/keys/api", key+"\n")
		w.write("~/keys/readme", "visible")
		w.write("~/private/api", key+"\n")
		base := w.env
		for i, source := range sources {
			var args []string
			if w.env = slices.Concat(base, []string{"POSTERN_LOG=debug"}); i < 2 {
				// The user's shell has spread the key about, and the policy passes everything.
				w.env, args = append(w.env, "HOST_KEY="+key, "COPY=token "+key), []string{"--key=" + key}
			}
			grants := "environment { pass = [\"*\"] }\n"
			if i == 1 {
				grants += "filesystem { read = [\"~/keys\"] }\n"
			}
			w.policy(grants + strings.Replace(credential("api", "api.test", ""), `env("API_KEY")`, source, 1))
			w.searchInside(`curl -sSv -H "Authorization: Bearer $API_KEY" https://api.test/ -o reply`, args...).omits("found in", key)
			if got := w.lastHeader("Authorization"); got != "Bearer "+key || len(w.keyed()) != i+1 {
				w.Errorf("%s: the origin got %q", source, got)
			}
			w.logged(audit.Event{Kind: audit.HTTP, Decision: audit.Allow, Rule: "credential.api", Credential: "api"})
			w.outside(`cat ~/.local/state/postern/workspaces/*/logs/*`).says(`"credential":"api"`).omits(key)
		}

		// The control: a key that is no credential is found by the same search.
		w.env = slices.Concat(base, []string{"HOST_KEY=" + key})
		w.policy("environment { pass = [\"*\"] }\nfilesystem { read = [\"~/keys\"] }")
		w.searchInside("", key).says("/environ", "/cmdline", "found in "+w.path("~/keys/api"))
	})
}

func TestASecretFileStaysHiddenWhenItIsRotated(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("~/keys/api", "sk-made-up-old-one")
		w.write("~/keys/readme", "visible")
		w.policy("filesystem { read = [\"~/keys\"] }\n" + strings.Replace(credential("api", "api.test", ""), `env("API_KEY")`, `file("~/keys/api")`, 1))
		p := w.start(w.sandboxed("echo ready; read _; cat ~/keys/*; sleep 1.1; curl -sS https://api.test/"))
		p.expect("ready")
		w.write("~/keys/api.new", key)
		w.must(os.Rename(w.path("~/keys/api.new"), w.path("~/keys/api")))
		p.proceed()
		p.wait().says("visible").omits("sk-made-up")
		w.wantKeyed("GET api.test/")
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
	eachUser(t, func(w *world) {
		w.env = append(w.env, "API_KEY="+key)
		w.net.Mux.HandleFunc("/v1/go", func(rw http.ResponseWriter, r *http.Request) {
			http.Redirect(rw, r, r.URL.Query().Get("to"), http.StatusTemporaryRedirect)
		})
		scoped := credential("api", "api.test", "paths = [\"/v1/**\"]\nmethods = [\"GET\"]")

		w.policy(scoped)
		for _, args := range outOfScope {
			w.inside(curl + args).says("postern: blocked")
		}
		w.silent()

		// Where another rule allows these, they go without the key.
		const curl = "curl -sSL --path-as-is "
		w.policy(scoped + "allow \"all\" {\nhosts = [\"*:*\"]\ninspect = true\n}")
		w.inside(curl + strings.Join(outOfScope, ";"+curl))
		if n := len(w.net.Requests()); n < len(outOfScope)-2 {
			w.Errorf("only %d requests arrived", n)
		}
		w.wantKeyed()

		var want []string
		for _, to := range []string{"https://other.test/v1/a", "https://api.test/admin", "http://api.test/v1/a"} {
			w.inside(curl + "https://api.test/v1/go?to=" + to).says("hello from")
			want = append(want, "GET api.test/v1/go?to="+to)
		}
		w.wantKeyed(want...)
	})
}

func TestTheKeyNeedsAValidCertificate(t *testing.T) {
	eachUser(t, func(w *world) {
		w.env = append(w.env, "API_KEY="+key)
		w.policy(credential("api", "*.api.test", ""))
		for _, fault := range []string{"wrong-name", "expired", "self-signed"} {
			w.inside("curl -sSik https://"+fault+".api.test/").says(" 502", "tls_certificate_error")
			w.logged(audit.Event{Kind: audit.Result, Reason: audit.Certificate})
			// The control: the server is there, for a client that doesn't check.
			w.outside("curl -sSk https://" + fault + ".api.test/").says("hello")
		}
		w.inside("curl -sS https://good.api.test/; curl -sS -X TRACE https://good.api.test/").says("no rule allows TRACE")
		w.wantKeyed("GET good.api.test/")
	})
}

func TestChoosingACredential(t *testing.T) {
	eachUser(t, func(w *world) {
		w.env = append(w.env, "API_KEY="+key, "OTHER_KEY=sk-made-up-second")
		custom := credential("api", "api.test", "header = \"x-api-key\"\nformat = \"key={secret}\"")
		w.policy(custom)
		w.inside(`curl -sS --http1.1 -H "X-Api-Key: $API_KEY" -H "Connection: X-Api-Key" https://api.test/`).succeeds()
		if got := w.lastHeader("X-Api-Key"); got != "key="+key {
			w.Errorf("got %q", got)
		}

		for _, header := range []string{"X-Api-Key: theirs", "Authorization: Bearer theirs"} {
			w.inside(`curl -sS -H "` + header + `" https://api.test/`).says("holds a key that is not postern's")
			w.logged(audit.Event{Decision: audit.Deny, Reason: audit.ForeignKey})
		}
		w.wantKeyed("GET api.test/")
		for mode, want := range map[string]string{"pass": "Bearer theirs", "replace": "Bearer " + key} {
			w.policy(credential("api", "api.test", `foreign = "`+mode+`"`))
			w.inside(`curl -sS -H "Authorization: Bearer theirs" https://api.test/`).succeeds()
			if got := w.lastHeader("Authorization"); got != want {
				w.Errorf("foreign = %s: got %q", mode, got)
			}
		}

		w.policy(credential("api", "api.test", "") + strings.ReplaceAll(credential("second", "api.test", ""), "API_KEY", "OTHER_KEY"))
		w.inside(`curl -sS https://api.test/; curl -sS -H "Authorization: Bearer $OTHER_KEY" https://api.test/`).
			says("both credential.api and credential.second match it")
		if got := w.lastHeader("Authorization"); got != "Bearer sk-made-up-second" {
			w.Errorf("got %q", got)
		}
	})
}

func TestARequestIsNeverSentWithoutItsKey(t *testing.T) {
	eachUser(t, func(w *world) {
		w.policy(credential("api", "api.test", ""))
		w.inside("curl -sSi https://api.test/").says(" 502", "API_KEY was not set when postern started")
		w.policy(strings.Replace(credential("api", "api.test", ""), `env("API_KEY")`, `command("sh", "-c", "echo $K; echo $K >&2; exit 3")`, 1))
		w.env = append(w.env, "K="+key)
		w.inside("curl -sSi https://api.test/").says(" 502", "the command sh failed (exit status 3)").omits(key, "echo")
		w.logged(audit.Event{Kind: audit.Result, Reason: audit.NoSecret})
		w.silent()
	})
}

func TestTheSandboxCannotPlantASecretCommand(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("~/tools/get-key", "#!/bin/sh\necho "+key)
		w.must(os.Chmod(w.path("~/tools/get-key"), 0o755))
		w.env = append(w.env, "PATH="+w.path("bin")+":"+w.path("~/tools")+":"+systemPath)
		w.policy(strings.Replace(credential("api", "api.test", ""), `env("API_KEY")`, `command("get-key")`, 1))
		w.inside(`mkdir bin; printf '#!/bin/sh\necho planted' >bin/get-key; chmod +x bin/get-key; curl -sS https://api.test/`).succeeds()
		w.outside("get-key").prints("planted")
		// Nor for a run in another workspace, with the same PATH.
		w.write("../other/file", "")
		w.cwd = w.path("../other")
		w.inside("curl -sS https://api.test/").succeeds()
		w.wantKeyed("GET api.test/", "GET api.test/")
	})
}
