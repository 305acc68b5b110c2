//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
)

const gatePolicy = `commands {
  allow = ["git status"]
  ask   = ["git push *"]
  deny  = ["terraform apply *"]
}
`

var hookAgents = []string{"claude-code", "codex", "gemini", "cursor"}

func toolCall(tool string, input jsonObject) string {
	data, _ := json.Marshal(jsonObject{"tool_name": tool, "tool_input": input})
	return string(data)
}

func shellCall(agent, line string) string {
	switch agent {
	case "cursor":
		data, _ := json.Marshal(jsonObject{"hook_event_name": "beforeShellExecution", "command": line})
		return string(data)
	case "gemini":
		return toolCall("run_shell_command", jsonObject{"command": line})
	}
	return toolCall("Bash", jsonObject{"command": line})
}

func fileCall(tool, path string) string { return toolCall(tool, jsonObject{"file_path": path}) }

// hookScript sends a request to the hook.
func hookScript(program, arguments, request string) string {
	return fmt.Sprintf("printf %%s %s | %s hook %s", explain.ShellQuote(request), program, arguments)
}

func (w *world) hook(arguments, request string) result {
	w.Helper()
	return w.outside(hookScript(binary(), arguments, request))
}

func (r liveRun) hook(arguments, request string) result {
	r.Helper()
	return r.do(hookScript("postern", arguments, request))
}

// answers reads the reply where that agent looks for it. No objection is "".
func (r result) answers(agent, want string) result {
	r.Helper()
	var reply struct {
		HookSpecificOutput   struct{ HookEventName, PermissionDecision string }
		Decision, Permission string
	}
	if strings.TrimSpace(r.stdout) != "" {
		r.check(json.NewDecoder(strings.NewReader(r.stdout)).Decode(&reply) == nil, "JSON")
	}
	got := map[string]string{"gemini": reply.Decision, "cursor": reply.Permission}[agent]
	if (agent == "claude-code" || agent == "codex") && reply.HookSpecificOutput.HookEventName == "PreToolUse" {
		got = reply.HookSpecificOutput.PermissionDecision
	}
	return r.check(got == want, fmt.Sprintf("the answer %q for %s", want, agent))
}

func TestHookAnswersEachAgent(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.policy(gatePolicy)
	for line, answers := range map[string][4]string{
		"git status":                      {"allow", "", "allow", "allow"},
		"git push":                        {"ask", "deny", "deny", "ask"},
		"git status; env terraform apply": {"deny", "deny", "deny", "deny"},
		"make":                            {"deny", "deny", "deny", "deny"},
	} {
		for i, agent := range hookAgents {
			w.hook(agent, shellCall(agent, line)).succeeds().answers(agent, answers[i])
		}
	}
	w.hook("codex", toolCall("shell", jsonObject{"command": []string{"bash", "-lc", "terraform apply"}})).answers("codex", "deny").says("policy.hcl:4")
	w.hook("cursor", toolCall("Shell", jsonObject{"command": "git push"})).answers("cursor", "deny")
	w.hook("claude-code", toolCall("mcp__tracker__search", jsonObject{"command": 7})).succeeds().prints("")

	// What no rule vouches for is left to the agent's own prompt.
	w.policy(`commands { deny = ["terraform apply *"] }`)
	w.hook("claude-code", shellCall("claude-code", "make")).succeeds().prints("")
	w.hook("gemini", shellCall("gemini", "make")).succeeds().prints("{}")
}

func TestHookRefusesOnItsOwnErrors(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.policy(gatePolicy)
	for _, agent := range hookAgents {
		for _, request := range []string{"", "{", "[]", "{}", toolCall("Bash", nil), toolCall("Bash", jsonObject{"command": 7}), toolCall("Write", nil)} {
			w.hook(agent, request).exits(2).answers(agent, "deny").says("postern: the hook refuses")
		}
	}
	allowed := shellCall("claude-code", "git status")
	w.hook("claude-code", allowed).succeeds().answers("claude-code", "allow")
	for _, arguments := range []string{"", "claude", "claude-code extra", "claude-code --polcy x", "claude-code --policy missing.hcl"} {
		w.hook(arguments, allowed).exits(2).says("postern: ")
	}
	w.outside(hookScript("POSTERN_SOCKET=$PWD/gone.sock "+binary(), "claude-code", allowed)).exits(2).says("can't reach postern")
	w.write("postern.hcl", "commands {")
	w.hook("claude-code", allowed).exits(2).says("postern.hcl:1")
	w.write("postern.hcl", `commands { deny = ["git status"] }`)
	w.hook("claude-code", allowed).exits(2).says("not trusted")
	w.postern("trust").succeeds()
	w.hook("claude-code", allowed).succeeds().answers("claude-code", "deny")

	// The agent's cd does not leave the project's rules behind.
	w.outside("export CLAUDE_PROJECT_DIR=$PWD; cd ..; "+hookScript(binary(), "claude-code", allowed)).answers("claude-code", "deny")
	w.outside("cd ..; "+hookScript(binary(), "claude-code", allowed)).answers("claude-code", "allow")
}

func TestHookJudgesFilesAndFetches(t *testing.T) {
	eachUser(t, func(w *world) {
		for _, name := range []string{".env", ".env.example", "deploy/prod.yml", "~/notes/a", "~/notes/private/b", "~/lib/a", "~/.ssh/id", ".git/hooks/x.sample"} {
			w.write(name, "text")
		}
		w.must(os.Symlink(".env", w.path("innocent")))
		w.must(os.Symlink(".git/hooks", w.path("tools")))
		w.must(os.Symlink("/usr/lib", w.path("system")))
		w.policy(allowDocs + `
filesystem {
  read    = ["~/notes"]
  write   = ["~/lib"]
  hide    = [".env*", "!.env.example", "~/notes/private"]
  protect = ["deploy/"]
}`)
		patch := func(header string) string {
			return toolCall("apply_patch", jsonObject{"command": "*** Begin Patch\n*** Update File: main.go\n" + header + "\n*** End Patch"})
		}
		run := w.liveRun()
		for request, want := range map[string]string{
			fileCall("Read", ".env"): "deny", fileCall("Read", "innocent"): "deny", fileCall("Read", ".env.example"): "",
			fileCall("Read", "~/notes/a"): "", fileCall("Read", "~/notes/private/b"): "deny", fileCall("Write", "~/notes/a"): "deny",
			fileCall("Read", "~/.config/postern/policy.hcl"): "deny", fileCall("Read", "/etc/passwd"): "",
			fileCall("Read", "deploy/prod.yml"): "", fileCall("Edit", "deploy/new.yml"): "deny",
			fileCall("Write", "src/new.go"): "", fileCall("Write", "~/lib/b"): "", fileCall("Write", "system/x"): "deny",
			fileCall("Write", "src/../deploy/prod.yml"): "deny", fileCall("Write", "tools/pre-commit"): "deny",
			fileCall("Write", "~/.claude/settings.json"): "deny", toolCall("Grep", jsonObject{"pattern": "x"}): "",
			patch("*** Move to: .envrc"): "deny", patch("*** Add File: b.go"): "",
			toolCall("Bash", jsonObject{"command": "apply_patch <<'E'\n*** Delete File: deploy/prod.yml\nE"}): "deny",
			toolCall("WebFetch", jsonObject{"url": "https://docs.test/a?b"}):                                  "",
			toolCall("WebFetch", jsonObject{"url": "https://other.example/"}):                                 "deny",
			toolCall("WebFetch", jsonObject{"url": `https://other.example\@docs.test`}):                       "deny",
			toolCall("web_fetch", jsonObject{"prompt": "Read (https://docs.test)."}):                          "",
			toolCall("web_fetch", jsonObject{"prompt": "https://docs.test and https://other.example"}):        "deny",
		} {
			for where, r := range map[string]result{"outside": w.hook("claude-code", request), "inside": run.hook("claude-code", request)} {
				r.stderr += where + ": " + request
				r.succeeds().answers("claude-code", want)
			}
		}
		// Inside, the home is the sandbox's own.
		w.hook("claude-code", fileCall("Read", "~/.ssh/id")).answers("claude-code", "deny")
		w.hook("claude-code", fileCall("Write", "~/.bashrc")).answers("claude-code", "deny")
		run.hook("claude-code", fileCall("Write", "~/.bashrc")).succeeds().answers("claude-code", "")
		w.hook("claude-code", fileCall("Write", "~/.claude/plans/a.md")).succeeds().answers("claude-code", "")
		run.wait()
		w.logged(audit.Event{Kind: audit.File, Decision: audit.Deny, Path: ".git/hooks/pre-commit", Reason: audit.Protected})
		w.silent()

		w.inside(hookScript("postern", "claude-code", fileCall("Write", ".mcp.json")), "--review").succeeds().answers("claude-code", "")
		w.policy(`filesystem { workspace = "read" }`)
		w.hook("claude-code", fileCall("Write", "src/new.go")).succeeds().answers("claude-code", "deny")
		w.hook("claude-code", fileCall("Read", "src/new.go")).succeeds().answers("claude-code", "")
	})
}

func TestHookInsideAsksTheRun(t *testing.T) {
	eachUser(t, func(w *world) {
		const withArguments = "\naudit { arguments = true }\n"
		w.policy(gatePolicy + withArguments)
		w.write("stricter.hcl", `commands { deny = ["git status"] }`)
		w.write("laxer.hcl", `commands { allow = ["*"] }`)
		status, build := shellCall("claude-code", "git status"), shellCall("claude-code", "make")
		run := w.liveRun()
		run.hook("claude-code", status).answers("claude-code", "allow")
		run.hook("claude-code", shellCall("claude-code", "terraform apply -var key=private")).answers("claude-code", "deny")
		run.hook("claude-code --policy stricter.hcl", status).answers("claude-code", "deny")
		run.hook("claude-code --policy laxer.hcl", build).answers("claude-code", "deny")
		run.do(hookScript("env -i HOME=$HOME /run/postern/bin/postern", "claude-code", build)).answers("claude-code", "deny")
		run.do("postern why").says("terraform apply")

		w.policy(gatePolicy + withArguments + `commands { allow = ["make"] }`)
		w.awaitEvent(audit.Policy, audit.Reloaded, "")
		run.hook("claude-code", build).answers("claude-code", "allow")
		run.wait()
		denied := audit.Event{Kind: audit.Exec, Decision: audit.Deny, Rule: `commands.deny "terraform apply *"`}
		if e := w.logged(denied); !strings.HasSuffix(e.Source, "policy.hcl:4") || !strings.Contains(strings.Join(e.Args, " "), "key=private") {
			w.Errorf("got %+v", e)
		}

		w.policy(gatePolicy)
		w.write("request.json", shellCall("claude-code", "terraform apply -var key=private"))
		w.inside("postern hook claude-code <request.json").answers("claude-code", "deny")
		w.logged(denied)
		w.postern("log", "--json").omits("key=private")
	})
}

func TestHookInstall(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.policy(gatePolicy)
	const start = "{\n\t\"z\": 1.50, // mine\n\t\"env\": {\"KEY\": \"stays-outside\"},\n\t\"hooks\": {\"Stop\": [{\"command\": \"a && b\"}]"
	for agent, file := range map[string]string{
		"claude-code": "~/.claude/settings.json", "codex": "~/.codex/hooks.json", "gemini": "~/.gemini/settings.json", "cursor": "~/.cursor/hooks.json",
	} {
		w.write(file, "{ not JSON")
		w.postern("hook", agent, "--install").exits(1).says("line 1", "unchanged")
		w.write(file, start+"},\n\t\"a\": true\n}\n")
		w.postern("hook", agent, "--install").succeeds().says("added")
		settings := w.read(file)
		w.postern("hook", agent, "--install").succeeds().says("already")
		if !strings.HasPrefix(settings, start) || !strings.Contains(settings, "},\n\t\"a\": true") || w.read(file) != settings {
			w.Errorf("%s became\n%s", file, w.read(file))
		}
		// This runs the line that the agent would find there.
		call := fmt.Sprintf(`printf %%s %s | sh -c "$(sed -n 's/.*"command": "\(.* hook .*\)".*/\1/p' %s | head -1)"`, explain.ShellQuote(shellCall(agent, "make")), file)
		w.outside(call).succeeds().answers(agent, "deny")
		w.inside(call+"; cat "+file).answers(agent, "deny").omits("stays-outside")
		if agent != "claude-code" {
			continue
		}
		w.policy(gatePolicy + `filesystem { read = ["~/.claude/settings.json"] }`)
		w.inside(call).succeeds().answers(agent, "deny")
		w.policy(gatePolicy + `filesystem { home = "ephemeral" }`)
		w.inside(call).succeeds().answers(agent, "deny")
		w.policy(gatePolicy)
		w.write(file, "{}")
		w.inside("cat "+file, "--use", agent).succeeds().omits(" hook ")
	}
}

func TestHookIsNotCarriedThroughALink(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.policy(gatePolicy)
	w.write("~/victim/settings.json", "{}")
	w.inside("ln -s ~/victim ~/.claude && mkdir ~/.gemini && ln -s ~/victim/settings.json ~/.gemini/").succeeds()
	for _, agent := range []string{"claude-code", "gemini", "cursor"} {
		w.postern("hook", agent, "--install").succeeds()
	}
	refused := w.inside("echo started").exits(125).says("can't give claude-code its hook").prints("")
	// With the directory's link gone the run starts, and a file's link or a broken file is replaced.
	w.must(os.Remove(filepath.Dir(strings.Split(refused.stderr, `"`)[1])))
	w.inside("cat ~/.claude/settings.json ~/.gemini/settings.json; echo broken >~/.cursor/hooks.json").succeeds().says("hook claude-code", "hook gemini")
	w.inside("cat ~/.cursor/hooks.json").succeeds().says("hook cursor")
	if got := w.read("~/victim/settings.json"); got != "{}" {
		w.Errorf("the host's file became %s", got)
	}
}

func TestExplainCommandsAndPaths(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.policy(gatePolicy + `filesystem { hide = [".env"] }`)
	w.postern("explain", "--command", "git status").exits(0).says("allow git status", "policy.hcl:2 (user layer)")
	w.postern("explain", "--command", "git status && git push").exits(1).says("ask ", `"git push" needs approval`)
	w.postern("explain", "--json", "--command", "$X").exits(1).says(`"decision":"deny"`, `"reason":"unknowable"`)
	w.postern("explain", "--path", "main.go").exits(0).says("allow main.go")
	w.postern("explain", "--path", ".git/hooks/pre-commit").exits(1).says("can be read", "a git hook")
	w.postern("explain", "--json", "--path", ".env").exits(1).says(`"access":"none"`, `"source":"~/.config/postern/policy.hcl:6"`)
	w.postern("explain", "--path", "a", "--command", "b").exits(2).says("not both")
	w.postern("explain", "--command", "git", "status").exits(2).says("unexpected argument")
}
