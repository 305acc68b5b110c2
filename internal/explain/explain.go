// Package explain turns policy decisions into audit events, and events into words: what was refused, why, and
// how to allow it. The proxy's error replies, the terminal, the web page and the commands all use it, so they
// say the same thing.
package explain

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/format/addrclass"
	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// Decided returns e with the verdict, reason and rule of d filled in.
func Decided(e audit.Event, d policy.Decision) audit.Event {
	e.Decision, e.Reason, e.Message, e.Inspect = audit.Decision(d.Verdict), audit.Reason(d.Reason), d.Message, d.Inspect
	e.Widens, e.Overrides, e.Addresses = d.Needs.Credential, d.Needs.Methods, d.Needs.Addresses
	if d.Capped {
		e.Reason = audit.Limit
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
	if IsAction(e) {
		return actionSubject(e)
	} else if e.Kind == audit.SSH {
		return sshSubject(e)
	}
	s := e.Host
	if e.Port != 0 {
		s = net.JoinHostPort(s, strconv.Itoa(int(e.Port)))
	}
	if e.Method != "" {
		s = fmt.Sprintf("%.32s %s%.200s", e.Method, s, e.Path) + Contents(e.Refs, e.Operations, maxContents)
	}
	if e.WebSocket {
		s += " (WebSocket)"
	}
	return textfile.Printable(cmp.Or(s, "a request"))
}

// maxContents is how many characters of a request's refs and operations a Subject shows.
const maxContents = 200

// Contents formats a request's operations and refs, cut to limit characters, to be appended to its path.
func Contents(refs, operations []string, limit int) string {
	if len(refs)+len(operations) == 0 {
		return ""
	}
	return fmt.Sprintf(" (%.*s)", limit, strings.Join(slices.Concat(operations, refs), ", "))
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

// Fix tells the user how to allow what an event refused. It returns "" if there is no such advice.
func Fix(e *audit.Event) string {
	switch {
	case IsReverse(e):
		return ""
	case IsAction(e):
		return actionFix(e)
	case e.Kind == audit.SSH:
		if fix, own := sshFix(e); own {
			return fix
		}
	}
	rule := textfile.Printable(fmt.Sprintf("%s at %s", e.Rule, e.Source))
	if e.Layer == string(policy.Flags) || e.Rule == "" || origin.Preset.Is(e.Source) {
		rule = "an allow rule for it in a policy file"
	}
	if e.Reason == audit.ByRule && e.Decision == audit.Monitor {
		return "" // the rule only monitors, so nothing was refused
	} else if e.Reason == audit.ByRule && Answered(e) {
		return "it was rejected for the rest of this run, which no rule undoes"
	}
	if name, ok := origin.Bundle.Name(e.Source); ok {
		switch name, _, _ = strings.Cut(name, "/"); e.Reason {
		case audit.Expired:
			return fmt.Sprintf("it comes from the bundle %q; to fetch a newer one, outside the sandbox: postern sync", name)
		case audit.ByRule:
			return fmt.Sprintf("to allow it, ask whoever signs the bundle %q", name)
		default:
		}
	}
	if e.Reason == audit.NoRule && e.Client != "" {
		return fmt.Sprintf("to allow it, add a rule for it to client %q in the gateway's policy", e.Client)
	} else if fix := credentialFix(e); fix != "" {
		return fix
	}
	switch e.Reason {
	case audit.NoRule:
		if line := allowLine(e); line != "" && NeedsForwarding(e) {
			return fmt.Sprintf(`to allow it, put dns { forward = ["%s"] } in a policy, and outside the sandbox: %s`, e.Type, line)
		} else if line != "" {
			return "to allow it, outside the sandbox: " + line
		}
	case audit.ByRule, audit.Expired, audit.Rate:
		if e.Layer == string(policy.Admin) && e.Reason == audit.ByRule {
			return "to allow it, an admin must change " + rule
		}
		return "to allow it, change " + rule
	case audit.SpecialAddress:
		if addr, err := netip.ParseAddr(e.Address); err == nil && addrclass.IsFake(addr) && e.Host != e.Address {
			return fmt.Sprintf(`if you use such a VPN, put upstream { addresses = ["%s"] } in ~/.config/postern/policy.hcl`, addrclass.FakeRange())
		}
		return "if that is right, name the address in the addresses of " + rule
	case audit.PlainHTTP:
		return "use https, or set insecure = true in " + rule
	case audit.ServerName, audit.HostHeader, audit.Protocol:
		if !e.Inspect {
			return `to carry anything there unchecked, set protocol = "tcp" in ` + rule
		}
	case audit.ForeignKey:
		return `send the placeholder or no key, or set foreign = "replace" or "pass" in ` + rule
	case audit.Leak:
		return "if the key is meant for this host too, add the host to " + rule
	case audit.Unanswered, audit.QueueFull:
		return "try again, and meanwhile answer outside the sandbox: postern approvals"
	case audit.Limit:
		return "only an admin can change that"
	case audit.Ambiguous:
		return "send the placeholder of the one that is meant; if they share one or have none, give each an env of its own"
	default:
	}
	return ""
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

// allowLine returns the narrowest postern allow command for a refusal.
func allowLine(e *audit.Event) string {
	r, ok := draft.For(e)
	if !ok {
		return ""
	}
	line := "postern allow " + ShellQuote(r.Hosts[0])
	if r.Methods != nil {
		line += " --method " + strings.Join(r.Methods, ",") + " --path " + ShellQuote(r.Paths[0])
	}
	if r.Addresses != nil {
		line += " --address " + ShellQuote(strings.Join(r.Addresses, ","))
	}
	if r.Credentials != nil {
		line += " --credential " + ShellQuote(textfile.Printable(r.Credentials[0]))
	}
	if r.WebSocket {
		line += " --websocket"
	}
	return line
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
