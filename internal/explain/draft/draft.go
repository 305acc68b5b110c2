// Package draft makes the narrowest rule for something that happened, and writes rules as HCL.
package draft

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/internal/format/redact"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// maxPath is the longest path that is worth a rule.
const maxPath = 200

// A Rule is an allow or deny block that is not in a policy yet.
type Rule struct {
	Deny                  bool
	Hosts, Methods, Paths []string
	WebSocket             bool
	Addresses             []string
	Credentials           []string  // that it widens
	Approves              []string  // the ask rules that it answers
	Expires               time.Time // zero for never
}

// For returns the narrowest allow rule for an event, if a rule can say it. What
// is in the event came from the sandbox, so nothing in it may become a wildcard
// but a segment of the path that the log has masked.
func For(e *audit.Event) (Rule, bool) {
	host, err := policy.ParseHost(e.Host)
	// A rule for the path would allow every ref or operation there.
	if err != nil || strings.HasPrefix(e.Host, "-") || len(e.Operations) > 0 || e.WebSocket && e.Method != http.MethodGet {
		return Rule{}, false
	} else if NeedsCredentialEdit(e) {
		return Rule{}, false
	}
	r := Rule{Hosts: []string{host.String()}}
	if len(e.Addresses) > 0 {
		r.Addresses = e.Addresses
	}
	if e.Widens != "" {
		r.Credentials = []string{e.Widens}
	}
	if e.Port != 0 && e.Port != 80 && e.Port != 443 {
		r.Hosts[0] = policy.Target{Host: host, Port: e.Port}.String()
	}
	// Only a host that is inspected already is worth a rule for one request.
	if e.Inspect && e.Method != "" {
		r.Methods, r.Paths = append([]string{e.Method}, e.Overrides...), []string{redact.PathPattern(e.Path)}
		if slices.ContainsFunc(r.Methods, func(m string) bool { return !IsPlain(m, "") }) ||
			!IsPlain(strings.ReplaceAll(e.Path, redact.Mark, ""), "%~@=,+") || len(e.Path) > maxPath || !policy.Spellable(r.Methods, e.Path) {
			return Rule{}, false
		}
		r.WebSocket = e.WebSocket
	}
	return r, true
}

// NeedsCredentialEdit reports whether a request was refused for want of a rule,
// and counts on a credential, the event's Rule, that no drafted rule can add to it.
func NeedsCredentialEdit(e *audit.Event) bool {
	return (e.Reason == audit.NoRule || e.Reason == audit.Expired) && origin.Credential.Is(e.Rule)
}

// IsPlain reports whether s is made of letters, digits, "-_./:" and extra.
func IsPlain(s, extra string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("-_./:"+extra, r)
	})
}

// Kind is the block's type.
func (r Rule) Kind() string {
	if r.Deny {
		return "deny"
	}
	return "allow"
}

// Label says what the rule is about.
func (r Rule) Label() string {
	words := slices.Concat(r.Methods, r.Hosts, r.Paths)
	if r.WebSocket {
		words = append(words, "WebSocket")
	}
	return strings.Join(words, " ")
}

// String returns the block under its own Label.
func (r Rule) String() string { return r.Block(r.Label()) }

// Block returns the rule as HCL, with a final newline.
func (r Rule) Block(label string) string {
	return r.Kind() + " " + Quote(label) + " " + r.Body()
}

// Body returns the block from its opening brace on.
func (r Rule) Body() string {
	var keys, values []string
	for _, list := range []struct {
		key   string
		items []string
	}{{"hosts", r.Hosts}, {"methods", r.Methods}, {"paths", r.Paths}, {"addresses", r.Addresses}, {"credentials", r.Credentials}, {"approves", r.Approves}} {
		if len(list.items) > 0 {
			keys, values = append(keys, list.key), append(values, QuoteList(list.items))
		}
	}
	if r.WebSocket {
		keys, values = append(keys, "websocket"), append(values, "true")
	}
	if !r.Expires.IsZero() {
		keys, values = append(keys, "expires"), append(values, Quote(r.Expires.UTC().Format(time.RFC3339)))
	}
	width := 0
	for _, key := range keys {
		width = max(width, len(key))
	}
	var body strings.Builder
	for i, key := range keys {
		fmt.Fprintf(&body, "  %-*s = %s\n", width, key, values[i])
	}
	return "{\n" + body.String() + "}\n"
}

// Alone returns the policy that has only this rule, or what is wrong with the rule.
func (r Rule) Alone() (*policy.Policy, error) {
	pol, err := policy.Load(policy.Config{Answers: r.String()})
	if problems, ok := errors.AsType[policy.Problems](err); ok {
		return nil, errors.New(textfile.Printable(problems[0].Message))
	}
	return pol, err
}
