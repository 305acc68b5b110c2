package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/format/addrclass"
	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// Fix tells the user how to allow what an event refused. It returns "" if there is no such advice.
func Fix(e *audit.Event) string {
	switch {
	case IsReverse(e):
		return ""
	case IsAction(e):
		return actionFix(e)
	case e.Kind == audit.Sign && e.Reason != audit.Expired && e.Reason != audit.Limit:
		return signFix(e)
	case e.Kind == audit.Login && e.Reason != audit.ByRule:
		return loginFix(e)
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
		return "it was rejected for the rest of this run; to take that back, outside the sandbox: postern rules"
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
	if e.Reason == audit.Limit || e.Reason == audit.Quiet && e.Rule == "" && e.Host != "" {
		return "only an admin can change that"
	} else if (e.Reason == audit.NoRule || e.Reason == audit.Quiet) && e.Client != "" {
		return fmt.Sprintf("to allow it, add a rule for it to client %q in the gateway's policy", e.Client)
	} else if fix := credentialFix(e); fix != "" {
		return fix
	}
	switch e.Reason {
	case audit.NoRule, audit.Quiet:
		switch line := allowLine(e); {
		case line != "" && NeedsForwarding(e):
			return fmt.Sprintf(`to allow it, put dns { forward = ["%s"] } in a policy, and outside the sandbox: %s`, e.Type, line)
		case line != "" && draft.WidensToKeys(e):
			return draft.KeysCaution + "; only if you mean that, outside the sandbox: " + line
		case line != "":
			return withLendAdvice(e, "to allow it, outside the sandbox: "+line)
		case draft.NeedsBucket(e):
			return fmt.Sprintf("anyone can have a bucket there; to allow one, outside the sandbox: postern allow %s --method GET,HEAD --path '/BUCKET/**'", ShellQuote(e.Host))
		}
		return LendAdvice(e)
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
	case audit.Ambiguous:
		return "send the placeholder of the one that is meant; if they share one or have none, give each an env of its own"
	default:
	}
	return ""
}

// Requestable returns the argument of postern request whose approval would lift a refusal, or "" if there is none.
// Such an approval opens a host and port, and names no path, address or credential.
func Requestable(e *audit.Event) string {
	r, ok := draft.For(e)
	if !ok || e.Reason != audit.NoRule || IsAction(e) || e.Kind == audit.Sign || IsReverse(e) || NeedsForwarding(e) ||
		r.Paths != nil || r.Addresses != nil || r.Credentials != nil {
		return ""
	} else if addr, _ := netip.ParseAddr(e.Host); OnlyUserAllows(addr) {
		return ""
	}
	return r.Hosts[0]
}

// OnlyUserAllows reports whether addr is a link-local or metadata address, for which the sandbox may not even ask.
func OnlyUserAllows(addr netip.Addr) bool {
	if !addr.IsValid() {
		return false
	}
	inner, wraps := addrclass.Wrapped(addr)
	return addrclass.Of(addr).NeedsExactName() || wraps && addrclass.Of(inner).NeedsExactName()
}

// allowLine returns the narrowest postern allow command for a refusal.
func allowLine(e *audit.Event) string {
	keyless := *e
	keyless.Widens = ""
	r, ok := draft.For(&keyless)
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
	if e.Widens != "" {
		line += " --credential " + ShellQuote(textfile.Printable(e.Widens))
	}
	if r.WebSocket {
		line += " --websocket"
	}
	return line
}

// credentialFix is Fix for refusals that cite a credential. It returns "" if the general advice applies.
func credentialFix(e *audit.Event) string {
	name, isCredential := origin.Credential.Label(e.Rule)
	if !isCredential {
		return ""
	}
	// The general advice is to edit the credential's block, but a preset can't be edited.
	if origin.Preset.Is(e.Source) {
		switch e.Reason {
		case audit.ForeignKey:
			return "give the key to postern in its variable, or log in inside; a key or log-in from elsewhere is refused"
		case audit.PlainHTTP:
			return "use https"
		case audit.Leak:
			return "if the key is meant for this host too, add a credential for it with the same env and secret"
		case audit.ByRule, audit.NoRule:
			return textfile.Printable(fmt.Sprintf("to allow it, add an allow rule for it with credentials = [%q] to your own policy", name))
		default:
		}
	}
	if e.Reason != audit.NoRule {
		return ""
	}
	who := "change"
	if e.Layer == string(policy.Admin) {
		who = "an admin must change"
	}
	return textfile.Printable(fmt.Sprintf("to allow it with the secret, %s %s at %s", who, e.Rule, e.Source))
}

// sshFix is Fix for SSH events. own is false if the advice for a refused connection applies instead.
func sshFix(e *audit.Event) (fix string, own bool) {
	switch {
	case e.Reason == audit.WrongUser:
		return textfile.Printable(fmt.Sprintf("to allow it, add the user to users in %s at %s", e.Rule, e.Source)), true
	case e.Reason == audit.HostKey && e.Host == "":
		return "to allow it, name the host in an ssh credential, and have its key in your known_hosts outside the sandbox", true
	}
	return "", e.Reason != audit.ByRule && e.Reason != audit.Expired && e.Reason != audit.Limit
}

// actionFix is Fix for programs and files. It never suggests postern allow, which is only for hosts.
func actionFix(e *audit.Event) string {
	switch {
	case !e.Blocked():
	case IsSetAside(e):
		return "to see it, outside the sandbox: postern diff"
	case e.Reason == audit.ByRule && e.Source != "" && !origin.Preset.Is(e.Source):
		return textfile.Printable(fmt.Sprintf("to allow it, change %s at %s", cmp.Or(e.Rule, "the rule"), e.Source))
	}
	return ""
}
