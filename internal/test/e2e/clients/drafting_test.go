//go:build linux

package clients

import (
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

// TestMonitorSuggestEnforce drafts once with plain rules, and once where the user's settings make npm's preset fit.
func TestMonitorSuggestEnforce(t *testing.T) {
	const work = `set -e; rm -rf node_modules package-lock.json ~/.npm repo; echo {} >package.json
		npm install --registry https://npm.test --no-update-notifier --fetch-retries 0 @acme/greet >&2
		git init -q repo; git -C repo fetch -q https://github.com/git/repo.git main
		node -p 'require("@acme/greet")'; git -C repo show FETCH_HEAD:file`
	const unrelated = "curl -fsS https://docs.test/"
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("node", "npm")
		serveNPM(w)
		w.ServeGit()
		w.Write("~/.npmrc", "registry=https://other.test/\n")
		w.Inside(work).Fails()
		w.Inside(unrelated, "--mode", "monitor").Succeeds()
		w.Inside(work, "--mode", "monitor").Succeeds().Prints("from npm\ncontent")
		monitored := w.WantLogged(audit.Event{Decision: audit.Monitor, Host: "npm.test"}).Run

		for _, c := range []struct{ registry, drafted string }{
			{"other.test", `allow "npm.test"`},
			{"npm.test", `use = ["github", "npm"]`},
		} {
			w.Write("~/.npmrc", "registry=https://"+c.registry+"/\n")
			w.Outside(e2e.Binary() + " suggest --run " + monitored + " >postern.hcl").Succeeds()
			w.Outside("cat postern.hcl").Says(c.drafted, "such as a push").Omits("docs.test")
			w.Postern("trust").Succeeds()

			w.Inside(work).Succeeds().Prints("from npm\ncontent").Omits("postern:")
			for _, e := range w.Events() {
				if e.Blocked() || e.Decision == audit.Monitor {
					w.Errorf("the draft does not cover %+v", e)
				}
			}
			w.WantLogged(audit.Event{Decision: audit.Allow, Host: "npm.test"})
			w.Inside(unrelated).Fails().Says("blocked docs.test")
			w.Inside("git -C repo push -q https://github.com/git/repo.git FETCH_HEAD:refs/heads/new").Fails().Says("403")
		}
	})
}

func TestSuggestAppendsAndReplayCompares(t *testing.T) {
	const work = "curl -fsS https://docs.test/; curl -fsS http://plain.test/a; curl -fsS https://old.test/; curl -fsS https://ads.test/; true"
	const before = "use = [\"pypi\"]\nallow \"old\" { hosts = [\"old.test\"] }\ndeny \"ads\" { hosts = [\"ads.test\"] }"
	e2e.EachUser(t, func(w *e2e.World) {
		w.Postern("suggest").Exits(1).Says("no run has been logged")
		w.Write("postern.hcl", before)
		w.Postern("trust").Succeeds()
		w.Inside(work, "--mode", "monitor").Succeeds()
		w.Postern("check", "--replay").Succeeds().Says("2 would differ", "newly blocked", "docs.test:443, was monitored", "the preset pypi").
			Omits("old.test", "ads")
		w.Postern("suggest").Succeeds().Says(`allow "old.test"`)

		// A second time adds no rule, and so no label twice.
		for range 2 {
			w.Outside(e2e.Binary() + " suggest >>postern.hcl").Succeeds().Omits("postern:")
		}
		if text := w.Read("postern.hcl"); !strings.HasPrefix(text, before) || strings.Count(text, "\nallow ") != 3 {
			w.Errorf("want the policy and two more rules:\n%s", text)
		}
		w.Postern("trust").Succeeds()
		w.Postern("check", "--replay").Succeeds().Says("newly allowed").Omits("newly blocked")
		w.Inside(work).Says("hello from docs.test", "hello from plain.test", "hello from old.test", "deny.ads forbids it")
		w.Inside("curl -fsS http://plain.test/b", "--log", w.Path("~/other.jsonl")).Fails()

		w.Write("~/wider.hcl", `allow "all" { hosts = ["plain.test"] }`)
		w.Postern("check", "--replay", w.Path("~/wider.hcl")).Says("of 2 runs", "2  old.test:443, was allowed")
		w.Postern("check", "--replay", "--log", w.Path("~/other.jsonl"), w.Path("~/wider.hcl")).Says("GET plain.test:80/b, was blocked")
		w.Postern("suggest", "--file", w.Path("~/other.jsonl")).Says("for want of a rule", "GET plain.test:80/b").Omits("\nallow")
		w.Postern("check", "--since", "1h").Exits(1).Says("go with --replay")

		w.Outside(e2e.Binary() + " suggest --since 1h >postern.hcl").Succeeds().Says("has none of the deny rules")
		w.Inside(work, "--trust").Says("hello from old.test", "blocked ads.test")
	})
}
