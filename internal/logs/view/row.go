package view

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/util/textfile"
)

// A Row is an event in words. The words may come from the sandbox, so the caller must escape them.
type Row struct {
	Kind   string
	Word   string // the decision, or what else happened
	Target string // empty if the event has none
	Detail string
}

// Describe puts an event into words.
func Describe(e *audit.Event) Row {
	word, target, detail := describe(e)
	if e.Count > 1 {
		detail = join(fmt.Sprintf("%d times", e.Count), detail)
	}
	kind := string(e.Kind)
	if e.Kind == audit.Login || e.Kind == audit.Sign && !e.Blocked() {
		target = textfile.Printable(e.Type) + " " + target
	} else if e.Kind != audit.Sign {
		kind = strings.TrimSpace(kind + " " + e.Type)
	}
	return Row{kind, word, target, join(prefixed("client ", e.Client), detail)}
}

func describe(e *audit.Event) (word, target, detail string) {
	if e.Host != "" || e.Blocked() || e.Kind == audit.Sign {
		target = explain.Subject(e)
	}
	switch e.Kind {
	case audit.Run:
		return string(e.Phase), "", describeRun(e)
	case audit.Exec:
		return describeExec(e)
	case audit.File:
		return describeFile(e)
	case audit.SSH, audit.Sign, audit.Login:
		if detail = explain.Why(e); !e.Blocked() {
			detail = join(fmt.Sprintf("%s (%s)", e.Rule, e.Source), detail)
		}
		return string(e.Decision), strings.TrimPrefix(target, "ssh "), detail
	case audit.Token:
		return string(e.Reason), "", explain.Line(e)
	case audit.Policy:
		if word = string(e.Reason); e.Reason == audit.NeedsRestart {
			word = "restart"
		} else if e.Reason == audit.Unrecorded {
			word = "warning"
		}
		// The further lines of a policy error quote the file, which is only useful on the terminal.
		message, _, _ := strings.Cut(e.Message, "\n")
		return word, "", join(message, e.Rule, prefixed("by ", e.By), prefixed("mode ", e.Mode), prefixed("policy ", fmt.Sprintf("%.12s", e.Policy)))
	case audit.Approval:
		if e.Decision == "" { // the approver failed, and the question is still open
			return "failed", target, e.Message
		}
		return string(e.Decision), cmp.Or(target, strings.Join(e.Hosts, " ")), describeApproval(e)
	case audit.Result:
		if e.Reason != "" {
			return "failed", target, cmp.Or(e.Message, string(e.Reason))
		} else if word = "done"; e.Status != 0 {
			word = strconv.Itoa(e.Status)
		}
		return word, target, fmt.Sprintf("sent %s, received %s, %s", Size(e.Sent), Size(e.Received), duration(e.Millis))
	default:
		return string(e.Decision), target, join(describeDecision(e), prefixed("question ", e.Question), prefixed("from ", e.Program))
	}
}

func describeRun(e *audit.Event) string {
	if e.Exit != nil {
		return join(fmt.Sprintf("exit status %d", *e.Exit), e.Message)
	}
	text := e.Run + ": " + explain.CommandLine(e.Command)
	if e.Mode != "" && e.Mode != "enforce" {
		text += " (mode " + e.Mode + ")"
	}
	return text
}

func describeApproval(e *audit.Event) string {
	answer := "asked"
	switch e.Decision {
	case audit.Allow:
		answer = "approved"
	case audit.Deny:
		answer = "rejected"
	default:
	}
	if e.Scope == audit.ForRun {
		answer += " for the run"
	} else {
		answer += prefixed(" ", string(e.Scope))
	}
	// The sandbox's text comes last, where it can't be mistaken for postern's.
	return join(answer+prefixed(" by ", e.By), prefixed("question ", e.Question)) + prefixed(": ", e.Message)
}

func describeDecision(e *audit.Event) string {
	rule := ""
	if e.Rule != "" {
		rule = fmt.Sprintf("%s (%s)", e.Rule, e.Source)
	}
	switch {
	case e.Blocked():
		return explain.Why(e)
	case byMonitoringRule(e):
		return fmt.Sprintf("%s (%s)", e.Message, e.Source)
	case e.Decision == audit.Monitor:
		return join(e.Message, monitored)
	case e.Decision == audit.Ask:
		return join("waits for an answer", cmp.Or(rule, e.Message), prefixed("would use the key of ", e.Credential))
	case e.Reason == audit.Approved:
		rule = join("approved", rule)
	case e.Reason == audit.Redirect:
		rule = fmt.Sprintf("a redirect that %s follows (%s)", e.Rule, e.Source)
	case e.Kind == audit.DNS, rule == "":
		rule = join(rule, e.Message)
	}
	if e.Credential != "" {
		rule += ", key added"
	}
	return rule
}

// maxShown is how many characters of a command line a row shows. --json and --csv show all of it.
const maxShown = 400

// describeExec puts the sandbox's text last, where it can't be mistaken for postern's.
func describeExec(e *audit.Event) (word, target, detail string) {
	word, target = "start", e.Path
	if e.Decision != "" && e.Decision != audit.Allow {
		word = string(e.Decision)
	}
	line := explain.Shorten(explain.CommandLine(e.Args), maxShown)
	if target == "" { // an agent's hook was asked about a shell line, so there is no path
		target, line = explain.Subject(e), ""
	}
	pid := ""
	if e.PID != 0 {
		pid = fmt.Sprint("pid ", e.PID)
	}
	return word, target, join(explain.Why(e), pid, prefixed("from ", e.Program), prefixed("$ ", line))
}

func describeFile(e *audit.Event) (word, target, detail string) {
	word, change := cmp.Or(string(e.Change), string(e.Decision)), ""
	if e.Decision != "" && e.Decision != audit.Allow {
		word, change = string(e.Decision), string(e.Change)
	}
	return word, e.Path, join(change, explain.Why(e), prefixed("from ", e.Program))
}
