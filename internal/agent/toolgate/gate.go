// Package toolgate judges an agent's tool calls by a policy: the commands that
// they run, the files that they touch and the URLs that they fetch.
package toolgate

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/agent/hook"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

// maxLogged bounds the text of a line or a path in an event.
const maxLogged = 4096

// A Gate judges calls in one workspace.
type Gate struct {
	Policy  *policy.Policy
	Project *project.Project
	// Sandboxed means that the calls come from a sandbox, which has its own home and /tmp.
	Sandboxed bool
	// Held means that changes to the files that are protected by default are held for postern apply.
	Held bool
	// Review means that every change to the workspace is held, so git's hooks need not be read-only.
	Review bool
	// Scratch are the directories that an agent outside a sandbox keeps its own notes in.
	Scratch []string
}

// Judge returns the answer to a call, and the event that the answer rests on.
func (g Gate) Judge(c hook.Call) (hook.Answer, audit.Event) {
	e := audit.Event{Decision: audit.Allow, Reason: audit.NoRule}
	if c.Command != "" {
		e = g.Command(c.Command)
	}
	consider := func(other audit.Event) {
		if hook.Stricter(other.Decision, e.Decision) {
			e = other
		}
	}
	if len(c.Read)+len(c.Write) > 0 {
		files := g.Files()
		for _, p := range c.Read {
			consider(files.Read(p))
		}
		for _, p := range c.Write {
			consider(files.Write(p))
		}
	}
	for _, url := range c.URLs {
		consider(g.fetch(url))
	}
	if e.Program = fmt.Sprintf("%.32s", c.Agent); e.Decision == audit.Ask && !c.CanAsk {
		e.Decision, e.Message = audit.Deny, e.Message+", which this agent's hook can't ask for"
		return hook.Answer{Decision: e.Decision, Reason: e.Reason, Message: Why(&e) + "; ask the user to do it"}, e
	}
	a := hook.Answer{Decision: e.Decision, Reason: e.Reason, Message: Why(&e)}
	if fix := Fix(&e); fix != "" && e.Blocked() {
		a.Message += "; " + fix
	}
	return a, e
}

// Command judges a line of shell.
func (g Gate) Command(line string) audit.Event {
	d := g.Policy.DecideCommand(line)
	e := audit.Event{
		Kind: audit.Exec, Args: []string{"sh", "-c", fmt.Sprintf("%.*s", maxLogged, line)},
		Decision: audit.Decision(d.Verdict), Reason: audit.Reason(d.Reason), Message: d.Message, Rule: d.Rule,
	}
	if d.Rule != "" {
		e.Layer, e.Source = string(d.Position.Layer), d.Position.String()
	}
	return e
}

func (g Gate) fetch(url string) audit.Event {
	q, err := policy.ParseRequest("GET " + url)
	// To a browser's parser a backslash ends the host.
	if err != nil || strings.Contains(url, `\`) {
		return audit.Event{Kind: audit.HTTP, Decision: audit.Deny, Reason: audit.InvalidInput, Message: "the address to fetch is not a plain http or https URL"}
	}
	e := audit.Event{Kind: audit.HTTP, Host: q.Target.Host.String(), Port: q.Target.Port, Method: q.Method, Path: fmt.Sprintf("%.*s", maxLogged, q.Path)}
	e = explain.Decided(e, g.Policy.Explain(q))
	e.Message = cmp.Or(e.Message, "it needs approval")
	return e
}

// Why describes a decision: its subject, its cause and the rule behind it.
func Why(e *audit.Event) string {
	why := e.Message
	if e.Kind == audit.HTTP {
		why = explain.Subject(e) + ": " + why
	}
	if e.Kind == audit.File {
		why = fmt.Sprintf("%.300s: %s", e.Path, why)
	}
	if e.Source != "" {
		why += fmt.Sprintf(" (%s at %s)", e.Rule, e.Source)
	}
	return textfile.Printable(why)
}

// Fix returns advice on how to get a refused call allowed, or "" if only changing a rule would help.
func Fix(e *audit.Event) string {
	switch {
	case e.Kind == audit.HTTP:
		return explain.Fix(e)
	case e.Reason == audit.Reason(policy.Unknowable):
		return "write the commands out in full"
	case e.Reason == audit.Protected:
		return "ask the user to make this change"
	case e.Reason != audit.NoRule:
		return ""
	case e.Kind == audit.File:
		return "to allow it, the user can add it to read or write in the policy's filesystem block"
	}
	return "to allow it, the user can add to allow in the policy's commands block"
}
