//go:build linux

package boundary

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/test/e2e"
)

func TestADecisionIsLoggedBeforeItIsActedOn(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Env = append(w.Env, "API_KEY="+e2e.Key)
		w.Write("postern.hcl", "\n\n"+e2e.Credential("api", "api.test", ""))
		log := w.Path("~/run.jsonl")
		w.Net.Mux.HandleFunc("/v1/issues", func(rw http.ResponseWriter, r *http.Request) { http.ServeFile(rw, r, log) })
		w.Write("request", "url = \"https://api.test/v1/issues?q=query-value\"\nheader = \"X-A: header-value\"\ndata = body-text\n")
		w.Inside("curl -sS -K request", "--trust", "--log", log).Says(
			`"kind":"http","conn":2,"door":"proxy","decision":"allow","host":"api.test","port":443,"method":"POST","path":"/v1/issues",` +
				`"reason":"rule","rule":"credential.api","layer":"project","source":"postern.hcl:3","credential":"api"`)
		w.Postern("log", "--json", "--file", log).Says(`"kind":"result"`, `"status":200`).Omits("query-value", "header-value", "body-text", e2e.Key)
		w.Postern("log", "verify", "--file", log).Succeeds()
		if info, err := os.Stat(log); err != nil || info.Mode() != 0o600 {
			w.Errorf("the log is %v (%v)", info, err)
		}
	})
}

func TestAFullDiskStopsTheTraffic(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		disk := w.Path("~/disk")
		w.Must(os.Mkdir(disk, 0o777))
		w.Must(unix.Mount("tmpfs", disk, "tmpfs", 0, "size=16k,mode=777"))
		w.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) })
		log := disk + "/log"
		// Refusals use up what is left of the log's last page.
		p := w.Start(w.Sandboxed(`echo ready; read _; curl -s "https://other.test/[1-30]"
			curl -sS https://docs.test/ http://docs.test/; (`+e2e.NoProxy+`curl -sS https://docs.test/); echo full; read _
			curl -sS https://docs.test/`, "--allow", "docs.test", "--log", log))
		p.Expect("ready")
		if os.WriteFile(disk+"/filler", make([]byte, 32<<10), 0o600) == nil {
			w.Fatal("the disk is not full")
		}
		p.Proceed()
		p.Expect("postern: can't reach GET docs.test:80/: postern can't write its log, and does nothing unrecorded")
		p.Expect("full")
		w.WantNoPackets()
		w.Inside("echo started", "--log", disk+"/second").Exits(125).Omits("started")

		w.Must(os.Remove(disk + "/filler"))
		p.Proceed()
		p.Wait().Prints("hello from docs.test").Says("response 503", "while the log can't be written")
		w.Postern("log", "verify", "--file", log).Succeeds()
	})
}

func TestQuietLeavesOnlyWarnings(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Write(".env", "API_KEY=made-up-0123456789abcdefghij\n")
	const script = "unshare --version >/dev/null 2>&1; echo text >~/report-$POSTERN_RUN.md; exit 1"
	if r := w.Inside(script, "--quiet").Exits(1); r.Stderr != "" {
		t.Errorf("with --quiet: %s", r.Stderr)
	}
	w.Inside(script).Says("without the secrets", "--posture nested", "written to the private home")

	w.Outside("git init -q && git remote add origin https://me:made-up-password@git.test/app").Succeeds()
	w.Policy(`filesystem { home = "ephemeral" }`)
	w.Inside(script, "--quiet", "--mode", "monitor").Says("can read the password", "dropped with the ephemeral home", "monitor mode")
}

func TestTheSummaryGivesALineThatWorks(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy("allow \"status\" {\nhosts = [\"status.test\"]\nmethods = [\"GET\"]\n}")
		const script = "curl -fs https://docs.test/; curl -fs https://docs.test/; curl -fs https://docs.test:8443/; curl -fs -d x https://status.test/api/x"
		r := w.Inside(script).Prints("").Says("4 blocks in this run", "docs.test:443 (2 times)")
		if n := strings.Count(r.Stderr, "postern: blocked"); n != 3 {
			w.Errorf("got %d notices:\n%s", n, r.Stderr)
		}
		w.Postern("log", "--blocked").Says("postern allow status.test --method POST --path /api/x")
		if r := w.Inside(script, "--quiet"); r.Stderr != "" {
			w.Errorf("with --quiet: %s", r.Stderr)
		}
		for line := range strings.Lines(r.Stderr) {
			if _, command, ok := strings.Cut(line, "outside the sandbox: postern"); ok {
				w.Outside(e2e.Binary() + command).Succeeds()
			}
		}
		w.Inside(script).Succeeds().Omits("postern:")
		w.Inside("curl -s -d x https://status.test/api/y").Says("no rule allows")
	})
}

func TestTextFromTheSandboxIsInert(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy("allow \"status\" {\nhosts = [\"status.test\"]\nmethods = [\"GET\"]\n}")
		w.Write("probe.sh", `curl -so /dev/null -d x 'https://status.test/$(reboot)'
			curl -so /dev/null -d x --request-target "/$(printf '\302\233')2J" https://status.test/`)
		w.Inside("sh probe.sh").Says("blocked").Omits("postern allow", "\u009b")
		w.Postern("log").Says(`\u009b`).Omits("\u009b")
	})
}
