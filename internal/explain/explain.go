// Package explain turns policy decisions into audit events, and events into words: what was refused, why, and
// how to allow it. The proxy's error replies, the terminal, the web page and the commands all use it, so they
// say the same thing.
package explain

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// Decided returns e with the verdict, reason and rule of d filled in.
func Decided(e audit.Event, d policy.Decision) audit.Event {
	e.Decision, e.Reason, e.Message, e.Inspect = audit.Decision(d.Verdict), audit.Reason(d.Reason), d.Message, d.Inspect
	e.Widens, e.Overrides, e.Addresses = d.Needs.Credential, d.Needs.Methods, d.Needs.Addresses
	if d.Capped && d.Reason != policy.Quiet {
		e.Reason = audit.Limit
	}
	if d.Verdict == policy.Ask && draft.WidensToKeys(&e) {
		e.Message += "; " + draft.KeysCaution
	}
	return Citing(e, d.Rule)
}

// Redirected returns the decision that allows a target only because rule r follows a redirect to it.
func Redirected(r *policy.Rule) policy.Decision {
	return policy.Decision{
		Verdict: policy.Allow, Reason: policy.Reason(audit.Redirect), Message: "a redirect leads here",
		Rule: r, Grants: []*policy.Rule{r}, Inspect: true,
	}
}

// UpstreamProxy gives d a reason of its own if no rule matches host and host is one
// of the corporate proxies that postern goes through. The usual remedy, an allow
// rule, would let a client tunnel through that proxy and bypass every other rule.
func UpstreamProxy(proxies []string, host policy.Host, d policy.Decision) policy.Decision {
	if d.Reason == policy.NoRule && !d.Capped && slices.Contains(proxies, host.String()) {
		d.Reason, d.Message = policy.Reason(audit.Upstream), "it is the proxy that postern itself goes through; remove the client's own proxy setting"
	}
	return d
}

// Citing returns e with its rule set to r, which may be nil.
func Citing(e audit.Event, r *policy.Rule) audit.Event {
	e.Rule, e.Layer, e.Source = "", "", ""
	if r != nil {
		e.Rule, e.Layer, e.Source = r.ID(), string(r.Position().Layer), r.Position().String()
	}
	return e
}

// Subject names what an event is about, in text that is safe on a terminal.
func Subject(e *audit.Event) string {
	switch {
	case IsAction(e):
		return actionSubject(e)
	case e.Kind == audit.SSH:
		return sshSubject(e)
	case e.Kind == audit.Login:
		return loginSubject(e)
	case e.Kind == audit.Sign:
		return signSubject(e)
	}
	s := e.Host
	if e.Port != 0 {
		s = net.JoinHostPort(s, strconv.Itoa(int(e.Port)))
	}
	if e.Method != "" {
		s = Shorten(e.Method, 32) + " " + s + Shorten(e.Path, maxSubject) + Contents(e.Refs, e.Operations, maxContents)
	}
	if e.WebSocket {
		s += " (WebSocket)"
	}
	return textfile.Printable(cmp.Or(s, "a request"))
}

// sshSubject names an SSH login. The agent knows a server only by its host key, so the event has a host only
// if a credential names that server.
func sshSubject(e *audit.Event) string {
	switch {
	case e.Host != "":
		return textfile.Printable(fmt.Sprintf("ssh %s@%s", e.User, net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port)))))
	case e.User != "":
		return textfile.Printable("an SSH login as " + e.User)
	}
	return "a request to the SSH agent"
}

// maxContents is how many characters of a request's refs and operations a Subject shows.
const maxContents = 200

// Contents formats a request's operations and refs, cut to limit characters, to be appended to its path.
func Contents(refs, operations []string, limit int) string {
	if len(refs)+len(operations) == 0 {
		return ""
	}
	return " (" + Shorten(strings.Join(slices.Concat(operations, refs), ", "), limit) + ")"
}

// Why returns the event's message. If a rule refused it, Why adds that rule's file and line.
func Why(e *audit.Event) string {
	if e.Blocked() && e.Reason == audit.ByRule {
		return textfile.Printable(fmt.Sprintf("%s (%s)", e.Message, e.Source))
	}
	return textfile.Printable(e.Message)
}

// Line describes a refusal or a failure in one line.
func Line(e *audit.Event) string {
	verb := "can't reach"
	switch {
	case e.Kind == audit.Token:
		return textfile.Printable(e.Rule + ": " + e.Message)
	case e.Blocked():
		verb = "blocked"
	case e.Reason == audit.NoSecret:
		verb = "did not send"
	}
	return fmt.Sprintf("%s %s: %s", verb, Subject(e), Why(e))
}

// Answered reports whether the event's rule was added for this run by the answer to a request for approval.
func Answered(e *audit.Event) bool { return origin.Approvals.Is(e.Source) }

// LacksRule reports whether the event needed an allow rule or an approval, and had neither.
func LacksRule(e *audit.Event) bool {
	return slices.Contains([]audit.Reason{audit.NoRule, audit.Expired, audit.Rejected, audit.Unanswered, audit.QueueFull}, e.Reason)
}

// NeedsForwarding reports whether the event is a DNS query that only a real name server can answer.
func NeedsForwarding(e *audit.Event) bool { return e.Type == "SRV" || e.Type == "TXT" }

// IsReverse reports whether the event is a reverse DNS lookup. Clients make those in passing and work without
// an answer.
func IsReverse(e *audit.Event) bool {
	return strings.HasSuffix(e.Host, ".in-addr.arpa") || strings.HasSuffix(e.Host, ".ip6.arpa")
}

// ShellQuote returns s as one word for a POSIX shell.
func ShellQuote(s string) string {
	if draft.IsPlain(s, "%@,+") {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// Count returns a number and a noun in the right form, as in "1 rule" or "2 rules".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Shorten cuts s to at most n characters, and adds "…" if that removed any.
func Shorten(s string, n int) string {
	if short := fmt.Sprintf("%.*s", n, s); short != s {
		return short + "…"
	}
	return s
}
