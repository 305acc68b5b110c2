//go:build linux

package e2e

import (
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

// TestMonitorSuggestEnforce drafts once with plain rules, and once where the user's settings make npm's preset fit.
func TestMonitorSuggestEnforce(t *testing.T) {
	const work = `set -e; rm -rf node_modules package-lock.json ~/.npm repo; echo {} >package.json
		npm install --registry https://npm.test --no-update-notifier --fetch-retries 0 @acme/greet >&2
		git init -q repo; git -C repo fetch -q https://github.com/git/repo.git main
		node -p 'require("@acme/greet")'; git -C repo show FETCH_HEAD:file`
	const unrelated = "curl -fsS https://docs.test/"
	eachUser(t, func(w *world) {
		w.need("node", "npm")
		serveNPM(w)
		w.serveGit()
		w.write("~/.npmrc", "registry=https://other.test/\n")
		w.inside(work).fails()
		w.inside(unrelated, "--mode", "monitor").succeeds()
		w.inside(work, "--mode", "monitor").succeeds().prints("from npm\ncontent")
		monitored := w.logged(audit.Event{Decision: audit.Monitor, Host: "npm.test"}).Run

		for _, c := range []struct{ registry, drafted string }{
			{"other.test", `allow "npm.test"`},
			{"npm.test", `use = ["github", "npm"]`},
		} {
			w.write("~/.npmrc", "registry=https://"+c.registry+"/\n")
			w.outside(binary() + " suggest --run " + monitored + " >postern.hcl").succeeds()
			w.outside("cat postern.hcl").says(c.drafted, "such as a push").omits("docs.test")
			w.postern("trust").succeeds()

			w.inside(work).succeeds().prints("from npm\ncontent").omits("postern:")
			for _, e := range w.events() {
				if e.Blocked() || e.Decision == audit.Monitor {
					w.Errorf("the draft does not cover %+v", e)
				}
			}
			w.logged(audit.Event{Decision: audit.Allow, Host: "npm.test"})
			w.inside(unrelated).fails().says("blocked docs.test")
			w.inside("git -C repo push -q https://github.com/git/repo.git FETCH_HEAD:refs/heads/new").fails().says("403")
		}
	})
}

func TestSuggestAppendsAndReplayCompares(t *testing.T) {
	const work = "curl -fsS https://docs.test/; curl -fsS http://plain.test/a; curl -fsS https://old.test/; curl -fsS https://ads.test/; true"
	const before = "use = [\"pypi\"]\nallow \"old\" { hosts = [\"old.test\"] }\ndeny \"ads\" { hosts = [\"ads.test\"] }"
	eachUser(t, func(w *world) {
		w.postern("suggest").exits(1).says("no run has been logged")
		w.write("postern.hcl", before)
		w.postern("trust").succeeds()
		w.inside(work, "--mode", "monitor").succeeds()
		w.postern("check", "--replay").succeeds().says("2 would differ", "newly blocked", "docs.test:443, was monitored", "the preset pypi").
			omits("old.test", "ads")
		w.postern("suggest").succeeds().says(`allow "old.test"`)

		// A second time adds no rule, and so no label twice.
		for range 2 {
			w.outside(binary() + " suggest >>postern.hcl").succeeds().omits("postern:")
		}
		if text := w.read("postern.hcl"); !strings.HasPrefix(text, before) || strings.Count(text, "\nallow ") != 3 {
			w.Errorf("want the policy and two more rules:\n%s", text)
		}
		w.postern("trust").succeeds()
		w.postern("check", "--replay").succeeds().says("newly allowed").omits("newly blocked")
		w.inside(work).says("hello from docs.test", "hello from plain.test", "hello from old.test", "deny.ads forbids it")
		w.inside("curl -fsS http://plain.test/b", "--log", w.path("~/other.jsonl")).fails()

		w.write("~/wider.hcl", `allow "all" { hosts = ["plain.test"] }`)
		w.postern("check", "--replay", w.path("~/wider.hcl")).says("of 2 runs", "2  old.test:443, was allowed")
		w.postern("check", "--replay", "--log", w.path("~/other.jsonl"), w.path("~/wider.hcl")).says("GET plain.test:80/b, was blocked")
		w.postern("suggest", "--file", w.path("~/other.jsonl")).says("for want of a rule", "GET plain.test:80/b").omits("\nallow")
		w.postern("check", "--since", "1h").exits(1).says("go with --replay")

		w.outside(binary() + " suggest --since 1h >postern.hcl").succeeds().says("has none of the deny rules")
		w.inside(work, "--trust").says("hello from old.test", "blocked ads.test")
	})
}
