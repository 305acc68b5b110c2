package policy_test

import (
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

const (
	commandGrants = `commands {
  allow = ["git status", "npm test *", "echo *", "printf *", "ls *", "find *", "cat src/*", "DEBUG=* make test"]
}
`
	commandRestrictions = `commands {
  ask  = ["git push *"]
  deny = ["terraform apply *", "rm -rf *", "git push --force *", "./scripts/deploy.sh", "cat .env", "./ops/*"]
}
`
)

// outcome tells apart the two kinds of allow, and of deny.
func outcome(d policy.CommandDecision) string {
	switch {
	case d.Verdict == policy.Allow && d.Reason == policy.NoRule:
		return "none"
	case d.Verdict == policy.Deny && d.Reason == policy.Unknowable:
		return string(d.Reason)
	}
	return string(d.Verdict)
}

func TestCommandsTable(t *testing.T) {
	both, reversed := mustLoad(t, commandGrants+commandRestrictions), mustLoad(t, commandRestrictions+commandGrants)
	restrictions := mustLoad(t, commandRestrictions)
	for _, row := range readTable(t, "commands.tsv") {
		line := strings.ReplaceAll(row[0], `\n`, "\n")
		for p, want := range map[*policy.Policy]string{both: row[1], reversed: row[1], restrictions: row[2]} {
			if d := p.DecideCommand(line); outcome(d) != want {
				t.Errorf("%s: got %s (%s), want %s", row[0], outcome(d), d.Message, want)
			}
		}
	}
}

func TestCommandsByMode(t *testing.T) {
	const all = commandGrants + commandRestrictions
	for _, c := range []struct{ mode, rules, unmatched, unknown, denied string }{
		{"enforce", all, "deny", "unknowable", "deny"},
		{"ask", all, "ask", "ask", "deny"},
		{"monitor", all, "monitor", "ask", "deny"},
		{"enforce", commandRestrictions, "none", "unknowable", "deny"},
		{"ask", commandRestrictions, "none", "ask", "deny"},
		{"monitor", commandRestrictions, "none", "ask", "deny"},
		{"enforce", `commands { ask = ["terraform *"] }`, "none", "ask", "ask"},
		{"enforce", `commands { allow = ["*"] }`, "allow", "unknowable", "allow"},
		{"enforce", `commands { deny = ["*"] }`, "deny", "unknowable", "deny"},
		{"enforce", "", "none", "none", "none"},
	} {
		p := mustLoad(t, `mode = "`+c.mode+"\"\n"+c.rules)
		for line, want := range map[string]string{"A=1 ./make > out": c.unmatched, "$X": c.unknown, "terraform apply": c.denied} {
			if got := outcome(p.DecideCommand(line)); got != want {
				t.Errorf("%s in %s mode: got %s, want %s, with\n%s", line, c.mode, got, want, c.rules)
			}
		}
	}
}

func TestDecideExec(t *testing.T) {
	p := mustLoad(t, commandGrants+commandRestrictions)
	if !p.DeniesCommands() || mustLoad(t, commandGrants).DeniesCommands() {
		t.Error("DeniesCommands does not follow the deny list")
	}
	d := p.DecideExec([]string{"/opt/terraform", "-chdir=private", "apply"})
	if d.Verdict != policy.Deny || d.Rule != `commands.deny "terraform apply *"` || d.Position.Line != 6 || strings.Contains(d.Message, "private") {
		t.Errorf("got %+v", d)
	}
	for _, args := range [][]string{nil, {""}, {"make"}, {"git", "push"}, {"sh", "-c", "$X"}, {"terraform", "$X"}, {"rm", "*"}} {
		if d := p.DecideExec(args); d.Verdict != policy.Allow {
			t.Errorf("%q: got %+v", args, d)
		}
	}
}

func TestCommandMistakes(t *testing.T) {
	for entry, want := range map[string]string{
		`allow = ["ls | wc"]`:          "one command",
		`allow = ["ls > out"]`:         "one command",
		`allow = ["Bash(git push *)"]`: "the command alone",
		`allow = ["echo $HOME"]`:       "no variables",
		`allow = ["git {add,rm} *"]`:   "only wildcard",
		`allow = ["cat src/**"]`:       "one star",
		`allow = ["echo 'x"]`:          "not shell syntax",
		`allow = ["git:*"]`:            "a space and a star",
		`allow = ["ls # all"]`:         "comment",
		`allow = ["A=1"]`:              "no program",
		`allow = []`:                   "restrict nothing",
		`deny = ["ls, rm"]`:            "looks like a list",
		`deny = ["'git push'"]`:        "name of a program",
		`deny = ["A=1 make"]`:          "whatever the variables",
		`deny = [""]`:                  "empty",
		`denny = ["ls"]`:               `did you mean "deny"`,
	} {
		if _, err := load(t, "commands {\n"+entry+"\n}"); err == nil || !strings.Contains(err.Error(), ".hcl:2: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", entry, err, want)
		}
	}
}

func TestCheckCommands(t *testing.T) {
	report := mustLoad(t, commandRestrictions+`commands { allow = ["terraform apply -x", "terraform *", "npm test:*"] }
test "holds" {
  command = "env terraform apply"
  expect  = "deny"
}
test "fails" {
  command = "git push"
  expect  = "allow"
}`).Check()
	if report.Tests != 2 || len(report.Failures) != 1 || !strings.Contains(report.Failures[0].Message, `gets ask, not allow (by commands.ask "git push *" at `) {
		t.Errorf("got %+v", report)
	}
	if w := report.Warnings; len(w) != 2 || !strings.Contains(w[0].Message, `"terraform apply -x" has no effect`) || !strings.Contains(w[1].Message, `write "npm test *"`) {
		t.Errorf("warnings: %v", w)
	}
}

func TestOversizedLinesAreNotAllowed(t *testing.T) {
	p := mustLoad(t, commandGrants)
	const n = 50_000
	for name, line := range map[string]string{
		"long":          "echo " + strings.Repeat("x", 1<<20),
		"substitutions": "echo " + strings.Repeat("$(", n) + "ls" + strings.Repeat(")", n),
		"arithmetic":    "echo $((" + strings.Repeat("(", n) + "1" + strings.Repeat(")", n) + "))",
		"pipeline":      strings.Repeat("ls|", n) + "ls",
		"list":          strings.Repeat("ls;", n),
		"evals":         strings.Repeat("eval ", n) + "ls",
		"wrappers":      strings.Repeat("env ", n) + "ls",
		"options":       "env -" + strings.Repeat("v", n) + " ls",
		"NUL":           "ls \x00",
		"return":        "ls \r# x",
	} {
		if d := p.DecideCommand(line); outcome(d) != "unknowable" {
			t.Errorf("%s: got %s, %.100s", name, outcome(d), d.Message)
		}
	}
}
