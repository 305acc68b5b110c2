//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/testnet"
)

const allowDocs = "allow \"docs\" { hosts = [\"docs.test\"] }\n"

func TestABlockedLoopSucceedsAfterAllow(t *testing.T) {
	eachUser(t, func(w *world) {
		r := w.liveRun()
		r.begin(noProxy + getUntilAllowed("https://docs.test/"))
		w.awaitEvent(audit.DNS, audit.NoRule, "")
		w.silent()
		w.postern("allow", "docs.test").succeeds().says("1 run reloaded")
		r.end().prints("hello from docs.test")
		w.logged(audit.Event{Kind: audit.Policy, Reason: audit.Reloaded})

		// When the command returns, the rule is in force.
		w.postern("deny", "docs.test").succeeds()
		r.do("curl -sS https://docs.test/").fails()
		w.postern("allow", "docs.test").succeeds().omits("stays blocked")
		r.do("curl -sS https://docs.test/").succeeds()
		r.wait().succeeds().says("the policy has changed")
		w.postern("log", "verify").succeeds()
	})
}

func TestDenyEndsARunningDownload(t *testing.T) {
	for name, c := range map[string]struct {
		policy, curl string
		deny         []string
	}{
		"a tunnel":                     {allowDocs, "https://docs.test/endless", []string{"docs.test"}},
		"a tunnel, with no proxy":      {allowDocs, "--noproxy '*' https://docs.test/endless", []string{"docs.test"}},
		"a tunnel, by its address":     {allowDocs, "https://docs.test/endless", []string{testnet.OriginAddr.String()}},
		"a tunnel, by a path":          {allowDocs, "https://docs.test/endless", []string{"docs.test", "--path", "/endless"}},
		"plain HTTP":                   {allowDocs, "http://docs.test/endless", []string{"docs.test"}},
		"HTTP/2, by its path":          {inspected, "https://docs.test/endless", []string{"docs.test", "--path", "/endless"}},
		"HTTP/1.1, by its method":      {inspected, "--http1.1 https://docs.test/endless", []string{"docs.test", "--method", "GET"}},
		"a request, by its address":    {inspected, "https://docs.test/endless", []string{testnet.OriginAddr.String()}},
		"what monitor mode let out":    {`mode = "monitor"`, "https://docs.test/endless", []string{"docs.test"}},
		"what a redirect has led into": {"allow \"get\" {\nhosts = [\"get.test\"]\nfollow_redirects = true\n}", "-L https://get.test/go", []string{"docs.test"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, false)
			w.serveEndless()
			w.net.Mux.Handle("get.test/go", http.RedirectHandler("https://docs.test/endless", http.StatusFound))
			w.policy(c.policy)
			r := w.liveRun()
			r.download(c.curl)
			w.postern("deny", "other.test").succeeds()
			r.wantDownloadGoingOn()
			w.postern(append([]string{"deny"}, c.deny...)...).succeeds()
			r.wantDownloadCut()
			r.do("curl -sSf " + c.curl).fails()
			r.wait()
			if e := w.logged(audit.Event{Decision: audit.Deny, Host: "docs.test"}); e.Of == 0 {
				w.Errorf("the first refusal takes no decision back: %+v", e)
			}
		})
	}
}

func TestDenyNamesARunThatDoesNotAnswer(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.serveEndless()
	w.policy(allowDocs)
	r := w.liveRun()
	r.download("https://docs.test/endless")
	w.must(r.cmd.Process.Signal(syscall.SIGSTOP))
	w.eventually("it has stopped", func() bool {
		return strings.Contains(w.postern("allow", "other.test").stderr, "suspended or overloaded")
	})
	w.postern("deny", "docs.test").succeeds().says("may not have the change yet").omits("reloaded")
	w.must(r.cmd.Process.Signal(syscall.SIGCONT))
	r.wantDownloadCut()
}

func TestARuleInACommentIsNoRule(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	const comment = "/* Off for now.\n\nallow \"docs.test\" {\n  hosts = [\"docs.test\"]\n}\n\ndeny \"docs.test\" {\n  hosts = [\"docs.test\"]\n}\n*/\n"
	w.policy("mode = \"monitor\"\n" + comment)
	w.postern("deny", "--global", "docs.test").succeeds()
	w.postern("explain", "docs.test").exits(1)
	if text := w.read("~/.config/postern/policy.hcl"); !strings.Contains(text, comment) {
		w.Errorf("the comment has changed:\n%s", text)
	}
}

func TestAnEditAppliesByItself(t *testing.T) {
	eachUser(t, func(w *world) {
		w.serveEndless()
		w.write("~/.config/postern/hosts.txt", "docs.test\n")
		const listed = "allow \"list\" { hosts_file = \"hosts.txt\" }\n"
		w.policy(listed)
		r := w.liveRun("--quiet")
		r.download("https://docs.test/endless")

		w.policy(listed + "alow \"oops\" {}\n")
		w.awaitEvent(audit.Policy, audit.Kept, `did you mean "allow"`)
		r.wantDownloadGoingOn()

		w.write("~/notes/a", "private")
		w.policy(listed + `filesystem { read = ["~/notes"] }`)
		w.awaitEvent(audit.Policy, audit.NeedsRestart, "filesystem")
		r.do("cat ~/notes/a").fails()
		r.wantDownloadGoingOn()

		w.write("~/.config/postern/hosts.txt", "new.test\n")
		r.wantDownloadCut()
		r.do("curl -sS https://new.test/").prints("hello from new.test")
		r.wait().says("kept the last good policy: ~/.config/postern/policy.hcl:2", "needs a restart: filesystem").omits("has changed")
	})
}

func TestAnUntrustedFileNeitherCountsNorHoldsOthersBack(t *testing.T) {
	eachUser(t, func(w *world) {
		w.serveEndless()
		w.write("notes/a", "")
		w.write("postern.hcl", allowDocs)
		w.postern("trust").succeeds()
		r := w.liveRun()
		r.download("https://docs.test/endless")
		w.write("postern.hcl", `allow "new" { hosts = ["new.test"] }`)
		w.awaitEvent(audit.Policy, audit.Kept, "has changed since it was trusted")
		w.postern("allow", "third.test").succeeds().says("has changed since it was trusted")
		r.do("curl -sS https://third.test/").succeeds()
		r.do("curl -sS https://new.test/").fails()
		r.wantDownloadGoingOn()
		w.postern("trust").succeeds()
		r.wantDownloadCut()
		r.do("curl -sS https://new.test/").succeeds()

		w.must(os.Remove(w.path("postern.hcl")))
		w.awaitEvent(audit.Policy, audit.Kept, "was trusted and is gone")
		r.do("curl -sS https://new.test/").succeeds()
		w.postern("trust", "--revoke").succeeds()
		r.wait()

		// The sandbox plants a policy, keeps it moving, and removes a path that the user's policy names.
		w.policy(allowDocs + `filesystem { read = ["notes"] }`)
		r = w.liveRun()
		r.download("https://docs.test/endless")
		r.do(`echo 'mode = "monitor"' >postern.hcl && rm -r notes`).succeeds()
		w.awaitEvent(audit.Policy, audit.Kept, "postern.hcl is not trusted yet")
		r.do("curl -sS https://new.test/").fails()
		r.do("for i in $(seq 3000); do echo >>postern.hcl; sleep 0.02; done &")
		w.policy(`filesystem { read = ["notes"] }`)
		r.wantDownloadCut()
	})
}

func TestAPlantedPolicyDoesNotDelayADeny(t *testing.T) {
	// Parsing this would take far longer than patience, and little memory.
	const plant = `yes '#' | head -n 500000 >list; ` +
		`{ echo 'allow "x" { hosts_file = ['; seq 100000 | sed 's/.*/"list",/'; echo '] }'; } >postern.hcl`
	for _, name := range []string{"new", "trusted during the run"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, false)
			w.serveEndless()
			w.policy(allowDocs + `use = ["pypi"]`)
			r := w.liveRun()
			if name != "new" {
				w.postern("allow", "--project", "other.test").succeeds()
			}
			r.download("https://docs.test/endless")
			r.do(plant).succeeds()
			w.postern("deny", "docs.test").succeeds().says("1 run reloaded", "postern trust")
			r.wantDownloadCut()
		})
	}
}

func TestARunSaysWhenItsFileIsNotTheTrustedOne(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.write("postern.hcl", allowDocs)
	w.postern("trust").succeeds()
	r := w.liveRun()
	w.postern("trust", "--revoke").succeeds()
	w.postern("allow", "other.test").succeeds().says("kept the last good policy: postern.hcl is not trusted yet")
	r.do("curl -sS https://docs.test/").succeeds()
}

func TestTrustForOneRunCoversNoLaterEdit(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("postern.hcl", allowDocs)
		r := w.liveRun("--trust")
		w.postern("allow", "other.test").succeeds()
		r.do("curl -sS https://docs.test/ https://other.test/").succeeds()
		w.write("postern.hcl", `mode = "monitor"`)
		w.awaitEvent(audit.Policy, audit.Kept, "is not trusted yet")
		r.do("curl -sS https://new.test/").fails()
		r.do("curl -sS https://docs.test/").succeeds()
	})
}

func TestACredentialFollowsAReload(t *testing.T) {
	eachUser(t, func(w *world) {
		w.serveEndless()
		w.net.Mux.HandleFunc("/remember", func(rw http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(rw, key) })
		w.env = append(w.env, "API_KEY="+key, "OTHER_KEY=sk-made-up-other-000000")
		const open = "allow \"open\" { hosts = [\"api.test\"] }\n"
		change := func(text string) result {
			w.policy(text)
			return w.postern("allow", "other.test").succeeds()
		}
		w.policy(open + credential("api", "api.test", `rate = "3/h"`))
		r := w.liveRun()
		r.download("https://api.test/endless")
		change(open + credential("api", "api.test", "paths = [\"/v2\"]\nrate = \"3/h\"")).omits("restart")
		r.wantDownloadCut()
		r.do("curl -sSf https://api.test/v1 https://api.test/v2 https://api.test/v2").succeeds()
		r.do("curl -sSf https://api.test/v2").fails().says("429")
		w.wantKeyed("GET api.test/endless", "GET api.test/v2", "GET api.test/v2")

		// The old secret must not go to the host that is meant for the new one.
		change(open + strings.Replace(credential("api", "new.test", ""), `env("API_KEY")`, `env("OTHER_KEY")`, 1)).says("needs a restart: credential.api")
		r.do("curl -sSf https://new.test/").fails()
		r.do(`test "$(curl -sS https://api.test/remember)" = "$API_KEY"`).succeeds()

		change(credential("api", "new.test", "")).omits("restart")
		r.do(`curl -sSf -H "Authorization: Bearer $API_KEY" https://new.test/`).succeeds()
		w.wantKeyed("GET api.test/endless", "GET api.test/v2", "GET api.test/v2", "GET new.test/")
	})
}

func TestALocalhostRuleAppliesAtOnce(t *testing.T) {
	eachUser(t, func(w *world) {
		l := w.net.ListenNear("tcp", "127.0.0.1:6000")
		go func() {
			_ = http.Serve(l, http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, "the host's") }))
		}()
		r := w.liveRun()
		r.do("curl -sS http://localhost:6000/").fails()
		w.postern("allow", "localhost:6000").succeeds().omits("restart")
		r.do("curl -sS http://localhost:6000/").prints("the host's")
		w.postern("deny", "localhost:6000").succeeds()
		r.do("curl -sS http://localhost:6000/").fails()

		// The port is free again, and a server inside keeps it.
		r.do("python3 -m http.server -b 127.0.0.1 6000 >/dev/null 2>&1 &")
		r.do(getUntilAllowed("http://localhost:6000/")).says("Directory listing")
		w.postern("allow", "localhost:6000").succeeds().says("needs a restart: localhost:6000", "address already in use")
	})
}

func TestServeReloads(t *testing.T) {
	eachUser(t, func(w *world) {
		socket := w.path("~/proxy.sock")
		w.write("~/.keep", "")
		p := w.start(w.command(binary(), "serve", "--socket", socket))
		w.Cleanup(func() { _ = p.cmd.Process.Kill(); p.wait() })
		get := "curl -sSf --unix-socket " + socket + " http://docs.test/"
		w.eventually("it serves", func() bool { return strings.Contains(w.outside(get).stderr, "403") })
		w.postern("allow", "--global", "docs.test").succeeds().says("1 run reloaded")
		w.outside(get).prints("hello from docs.test")
	})
}

func TestUsingUpDescriptorsHoldsNoDenyBack(t *testing.T) {
	eachUser(t, func(w *world) {
		w.serveEndless()
		w.policy(allowDocs)
		w.write("hog.py", `import os, socket, sys, time
held = []
for _ in range(200):
    try:
        if sys.argv[1] == "dns": held.append(socket.create_connection(("127.0.0.1", 53)))
        else: held.append(socket.socket(socket.AF_UNIX)); held[-1].connect(os.environ["POSTERN_SOCKET"])
    except OSError: pass
open("/tmp/" + sys.argv[1], "w").close(); time.sleep(600)`)
		r := w.startLive(w.command("prlimit", "--nofile=256:256", binary(), "run", "--", "sh", "-c", liveScript))
		r.download("https://docs.test/endless")
		r.do("for door in a b dns; do python3 hog.py $door & until test -e /tmp/$door; do sleep 0.01; done; done")
		w.awaitEvent(audit.Connect, audit.TooMany, "")
		w.postern("deny", "docs.test").succeeds().says("1 run reloaded").omits("too many open files")
		r.wantDownloadCut()
	})
}
