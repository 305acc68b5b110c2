//go:build linux

package agents

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/test/e2e"
)

type jsonObject = map[string]any

func toolCall(tool string, input jsonObject) string {
	data, _ := json.Marshal(jsonObject{"tool_name": tool, "tool_input": input})
	return string(data)
}

func fileCall(tool, path string) string { return toolCall(tool, jsonObject{"file_path": path}) }

// hookScript sends a request to the hook.
func hookScript(program, arguments, request string) string {
	return fmt.Sprintf("printf %%s %s | %s hook %s", explain.ShellQuote(request), program, arguments)
}

// wantAnswer reads the reply where that agent looks for it. No objection is "".
func wantAnswer(r e2e.Result, agent, want string) e2e.Result {
	r.Helper()
	var reply struct {
		HookSpecificOutput   struct{ HookEventName, PermissionDecision string }
		Decision, Permission string
	}
	if strings.TrimSpace(r.Stdout) != "" {
		r.Check(json.NewDecoder(strings.NewReader(r.Stdout)).Decode(&reply) == nil, "JSON")
	}
	got := map[string]string{"gemini": reply.Decision, "cursor": reply.Permission}[agent]
	if (agent == "claude-code" || agent == "codex") && reply.HookSpecificOutput.HookEventName == "PreToolUse" {
		got = reply.HookSpecificOutput.PermissionDecision
	}
	return r.Check(got == want, fmt.Sprintf("the answer %q for %s", want, agent))
}

const allowDocs = "allow \"docs\" { hosts = [\"docs.test\"] }\n"

const gatePolicy = `commands {
  allow = ["git status"]
  ask   = ["git push *"]
  deny  = ["terraform apply *"]
}
`

var hookAgents = []string{"claude-code", "codex", "gemini", "cursor"}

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

func hook(w *e2e.World, arguments, request string) e2e.Result {
	w.Helper()
	return w.Outside(hookScript(e2e.Binary(), arguments, request))
}

func hookInside(r e2e.Shell, arguments, request string) e2e.Result {
	r.Helper()
	return r.Do(hookScript("postern", arguments, request))
}

func TestHookAnswersEachAgent(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Policy(gatePolicy)
	for line, answers := range map[string][4]string{
		"git status":                      {"allow", "", "allow", "allow"},
		"git push":                        {"ask", "deny", "deny", "ask"},
		"git status; env terraform apply": {"deny", "deny", "deny", "deny"},
		"make":                            {"deny", "deny", "deny", "deny"},
	} {
		for i, agent := range hookAgents {
			wantAnswer(hook(w, agent, shellCall(agent, line)).Succeeds(), agent, answers[i])
		}
	}
	wantAnswer(hook(w, "codex", toolCall("shell", jsonObject{"command": []string{"bash", "-lc", "terraform apply"}})), "codex", "deny").Says("policy.hcl:4")
	wantAnswer(hook(w, "cursor", toolCall("Shell", jsonObject{"command": "git push"})), "cursor", "deny")
	hook(w, "claude-code", toolCall("mcp__tracker__search", jsonObject{"command": 7})).Succeeds().Prints("")

	// What no rule vouches for is left to the agent's own prompt.
	w.Policy(`commands { deny = ["terraform apply *"] }`)
	hook(w, "claude-code", shellCall("claude-code", "make")).Succeeds().Prints("")
	hook(w, "gemini", shellCall("gemini", "make")).Succeeds().Prints("{}")
}

func TestHookRefusesOnItsOwnErrors(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Policy(gatePolicy)
	for _, agent := range hookAgents {
		for _, request := range []string{"", "{", "[]", "{}", toolCall("Bash", nil), toolCall("Bash", jsonObject{"command": 7}), toolCall("Write", nil)} {
			wantAnswer(hook(w, agent, request).Exits(2), agent, "deny").Says("postern: the hook refuses")
		}
	}
	allowed := shellCall("claude-code", "git status")
	wantAnswer(hook(w, "claude-code", allowed).Succeeds(), "claude-code", "allow")
	for _, arguments := range []string{"", "claude", "claude-code extra", "claude-code --polcy x", "claude-code --policy missing.hcl"} {
		hook(w, arguments, allowed).Exits(2).Says("postern: ")
	}
	w.Outside(hookScript("POSTERN_SOCKET=$PWD/gone.sock "+e2e.Binary(), "claude-code", allowed)).Exits(2).Says("can't reach postern")
	w.Write("postern.hcl", "commands {")
	hook(w, "claude-code", allowed).Exits(2).Says("postern.hcl:1")
	w.Write("postern.hcl", `commands { deny = ["git status"] }`)
	hook(w, "claude-code", allowed).Exits(2).Says("not trusted")
	w.Postern("trust").Succeeds()
	wantAnswer(hook(w, "claude-code", allowed).Succeeds(), "claude-code", "deny")

	// The agent's cd does not leave the project's rules behind.
	wantAnswer(w.Outside("export CLAUDE_PROJECT_DIR=$PWD; cd ..; "+hookScript(e2e.Binary(), "claude-code", allowed)), "claude-code", "deny")
	wantAnswer(w.Outside("cd ..; "+hookScript(e2e.Binary(), "claude-code", allowed)), "claude-code", "allow")
}

func TestHookJudgesFilesAndFetches(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		for _, name := range []string{".env", ".env.example", "deploy/prod.yml", "~/notes/a", "~/notes/private/b", "~/lib/a", "~/.ssh/id", ".git/hooks/x.sample"} {
			w.Write(name, "text")
		}
		w.Must(os.Symlink(".env", w.Path("innocent")))
		w.Must(os.Symlink(".git/hooks", w.Path("tools")))
		w.Must(os.Symlink("/usr/lib", w.Path("system")))
		w.Policy(allowDocs + `
filesystem {
  read    = ["~/notes"]
  write   = ["~/lib"]
  hide    = [".env*", "!.env.example", "~/notes/private"]
  protect = ["deploy/"]
}`)
		patch := func(header string) string {
			return toolCall("apply_patch", jsonObject{"command": "*** Begin Patch\n*** Update File: main.go\n" + header + "\n*** End Patch"})
		}
		run := w.StartShell()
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
			for where, r := range map[string]e2e.Result{"outside": hook(w, "claude-code", request), "inside": hookInside(run, "claude-code", request)} {
				r.Stderr += where + ": " + request
				wantAnswer(r.Succeeds(), "claude-code", want)
			}
		}
		// Inside, the home is the sandbox's own.
		wantAnswer(hook(w, "claude-code", fileCall("Read", "~/.ssh/id")), "claude-code", "deny")
		wantAnswer(hook(w, "claude-code", fileCall("Write", "~/.bashrc")), "claude-code", "deny")
		wantAnswer(hookInside(run, "claude-code", fileCall("Write", "~/.bashrc")).Succeeds(), "claude-code", "")
		wantAnswer(hook(w, "claude-code", fileCall("Write", "~/.claude/plans/a.md")).Succeeds(), "claude-code", "")
		run.Wait()
		w.WantLogged(audit.Event{Kind: audit.File, Decision: audit.Deny, Path: ".git/hooks/pre-commit", Reason: audit.Protected})
		w.WantNoPackets()

		wantAnswer(w.Inside(hookScript("postern", "claude-code", fileCall("Write", ".mcp.json")), "--review").Succeeds(), "claude-code", "")
		w.Policy(`filesystem { workspace = "read" }`)
		wantAnswer(hook(w, "claude-code", fileCall("Write", "src/new.go")).Succeeds(), "claude-code", "deny")
		wantAnswer(hook(w, "claude-code", fileCall("Read", "src/new.go")).Succeeds(), "claude-code", "")
	})
}

func TestHookInsideAsksTheRun(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		const withArguments = "\naudit { arguments = true }\n"
		w.Policy(gatePolicy + withArguments)
		w.Write("stricter.hcl", `commands { deny = ["git status"] }`)
		w.Write("laxer.hcl", `commands { allow = ["*"] }`)
		status, build := shellCall("claude-code", "git status"), shellCall("claude-code", "make")
		run := w.StartShell()
		wantAnswer(hookInside(run, "claude-code", status), "claude-code", "allow")
		wantAnswer(hookInside(run, "claude-code", shellCall("claude-code", "terraform apply -var key=private")), "claude-code", "deny")
		wantAnswer(hookInside(run, "claude-code --policy stricter.hcl", status), "claude-code", "deny")
		wantAnswer(hookInside(run, "claude-code --policy laxer.hcl", build), "claude-code", "deny")
		wantAnswer(run.Do(hookScript("env -i HOME=$HOME /run/postern/bin/postern", "claude-code", build)), "claude-code", "deny")
		run.Do("postern why").Says("terraform apply")

		w.Policy(gatePolicy + withArguments + `commands { allow = ["make"] }`)
		w.AwaitEvent(audit.Policy, audit.Reloaded, "")
		wantAnswer(hookInside(run, "claude-code", build), "claude-code", "allow")
		run.Wait()
		denied := audit.Event{Kind: audit.Exec, Decision: audit.Deny, Rule: `commands.deny "terraform apply *"`}
		if e := w.WantLogged(denied); !strings.HasSuffix(e.Source, "policy.hcl:4") || !strings.Contains(strings.Join(e.Args, " "), "key=private") {
			w.Errorf("got %+v", e)
		}

		w.Policy(gatePolicy)
		w.Write("request.json", shellCall("claude-code", "terraform apply -var key=private"))
		wantAnswer(w.Inside("postern hook claude-code <request.json"), "claude-code", "deny")
		w.WantLogged(denied)
		w.Postern("log", "--json").Omits("key=private")
	})
}

func TestHookInstall(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Policy(gatePolicy)
	const start = "{\n\t\"z\": 1.50, // mine\n\t\"env\": {\"KEY\": \"stays-outside\"},\n\t\"hooks\": {\"Stop\": [{\"command\": \"a && b\"}]"
	for agent, file := range map[string]string{
		"claude-code": "~/.claude/settings.json", "codex": "~/.codex/hooks.json", "gemini": "~/.gemini/settings.json", "cursor": "~/.cursor/hooks.json",
	} {
		w.Write(file, "{ not JSON")
		w.Postern("hook", agent, "--install").Exits(1).Says("line 1", "unchanged")
		w.Write(file, start+"},\n\t\"a\": true\n}\n")
		w.Postern("hook", agent, "--install").Succeeds().Says("added")
		settings := w.Read(file)
		w.Postern("hook", agent, "--install").Succeeds().Says("already")
		if !strings.HasPrefix(settings, start) || !strings.Contains(settings, "},\n\t\"a\": true") || w.Read(file) != settings {
			w.Errorf("%s became\n%s", file, w.Read(file))
		}
		// This runs the line that the agent would find there.
		call := fmt.Sprintf(`printf %%s %s | sh -c "$(sed -n 's/.*"command": "\(.* hook .*\)".*/\1/p' %s | head -1)"`, explain.ShellQuote(shellCall(agent, "make")), file)
		wantAnswer(w.Outside(call).Succeeds(), agent, "deny")
		wantAnswer(w.Inside(call+"; cat "+file), agent, "deny").Omits("stays-outside")
		if agent != "claude-code" {
			continue
		}
		w.Policy(gatePolicy + `filesystem { read = ["~/.claude/settings.json"] }`)
		wantAnswer(w.Inside(call).Succeeds(), agent, "deny")
		w.Policy(gatePolicy + `filesystem { home = "ephemeral" }`)
		wantAnswer(w.Inside(call).Succeeds(), agent, "deny")
		w.Policy(gatePolicy)
		w.Write(file, "{}")
		w.Inside("cat "+file, "--use", agent).Succeeds().Omits(" hook ")
	}
}

func TestHookIsNotCarriedThroughALink(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Policy(gatePolicy)
	w.Write("~/victim/settings.json", "{}")
	w.Inside("ln -s ~/victim ~/.claude && mkdir ~/.gemini && ln -s ~/victim/settings.json ~/.gemini/").Succeeds()
	for _, agent := range []string{"claude-code", "gemini", "cursor"} {
		w.Postern("hook", agent, "--install").Succeeds()
	}
	refused := w.Inside("echo started").Exits(125).Says("can't give claude-code its hook").Prints("")
	// With the directory's link gone the run starts, and a file's link or a broken file is replaced.
	w.Must(os.Remove(filepath.Dir(strings.Split(refused.Stderr, `"`)[1])))
	w.Inside("cat ~/.claude/settings.json ~/.gemini/settings.json; echo broken >~/.cursor/hooks.json").Succeeds().Says("hook claude-code", "hook gemini")
	w.Inside("cat ~/.cursor/hooks.json").Succeeds().Says("hook cursor")
	if got := w.Read("~/victim/settings.json"); got != "{}" {
		w.Errorf("the host's file became %s", got)
	}
}

func TestExplainCommandsAndPaths(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Policy(gatePolicy + `filesystem { hide = [".env"] }`)
	w.Postern("explain", "--command", "git status").Exits(0).Says("allow git status", "policy.hcl:2 (user layer)")
	w.Postern("explain", "--command", "git status && git push").Exits(1).Says("ask ", `"git push" needs approval`)
	w.Postern("explain", "--json", "--command", "$X").Exits(1).Says(`"decision":"deny"`, `"reason":"unknowable"`)
	w.Postern("explain", "--path", "main.go").Exits(0).Says("allow main.go")
	w.Postern("explain", "--path", ".git/hooks/pre-commit").Exits(1).Says("can be read", "a git hook")
	w.Postern("explain", "--json", "--path", ".env").Exits(1).Says(`"access":"none"`, `"source":"~/.config/postern/policy.hcl:6"`)
	w.Postern("explain", "--path", "a", "--command", "b").Exits(2).Says("not both")
	w.Postern("explain", "--command", "git", "status").Exits(2).Says("unexpected argument")
}
