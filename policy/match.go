package policy

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/postern/postern/policy/internal/fields"
	"github.com/postern/postern/policy/internal/hclfile"
	"github.com/postern/postern/policy/internal/urlpath"
)

// readMatchers reads match_query and match_headers.
func (f *fileLoader) readMatchers(r *Rule, b *hclfile.Block) {
	for _, v := range []hclfile.Value{b.Get("match_query"), b.Get("match_headers")} {
		inHeader := v.Key == "match_headers"
		if v.IsEmptyObject() {
			v.Fail(v.Key + " is empty, so it would match every request; leave it out for that")
		}
		for _, member := range v.Members() {
			name, values := hclfile.Item{Text: member.Name, Line: member.Line}, texts(member.Scalars())
			if !inHeader {
				f.paramName(name)
			} else if header := f.headerName(name); header == "Authorization" || header == "Cookie" {
				member.Fail(header + " holds keys, which a credential decides on; match another header")
			}
			m, ok := fields.New(member.Name, inHeader, values)
			switch {
			case !ok || strings.Contains(member.Name, "*"):
				member.Fail(fmt.Sprintf("%q is not a name; %s takes whole names, and stars only in values", member.Name, v.Key))
			case values == nil && !member.IsEmptyList():
				member.Fail(fmt.Sprintf(`%s has an empty value; write "*" for any value, or [] if it must be absent`, member.Name))
			case slices.ContainsFunc(values, func(value string) bool { return strings.HasPrefix(value, "!") }):
				member.Fail(v.Key + ` takes no exceptions with "!"; list only what is meant, or use a deny rule`)
			case values == nil:
				r.summary += "; no " + describeField(&m)
			default:
				r.summary += "; " + describeField(&m) + " " + strings.Join(values, ", ")
			}
			r.matchers = append(r.matchers, m)
		}
	}
}

func describeField(m *fields.Matcher) string {
	if m.InHeader {
		return "header " + m.Name
	}
	return "parameter " + m.Name
}

// match compares q with one matcher. If q's fields are unknown, anything is possible.
func (q *Request) match(m *fields.Matcher) fields.Outcome {
	if q.Header == nil {
		return fields.Outcome{Possibly: true, Doubt: "it was not given"}
	}
	// Some servers take a body with no type for a form.
	types := strings.ToLower(strings.Join(q.Header["Content-Type"], ","))
	isForm := types == "" || strings.Contains(types, "x-www-form-urlencoded") || strings.Contains(types, "multipart/")
	// Others read parameters from JSON, even in a GET, which has no other use for a body.
	isForm = isForm || q.Method == http.MethodGet || q.Method == http.MethodHead
	return m.Match(fields.Request{Query: q.Query, Header: q.Header, HasForm: q.HasBody && isForm})
}

// unmatchedField says which of a grant's parameters or headers q does not surely have, or returns "". It repeats none of
// q's values, which may be secret.
func (r *Rule) unmatchedField(q *Request) string {
	for i := range r.matchers {
		if o := q.match(&r.matchers[i]); o.Doubt != "" {
			return fmt.Sprintf("%s at %s can't check its %s: %s", r.id, r.position, describeField(&r.matchers[i]), o.Doubt)
		} else if !o.Surely {
			return fmt.Sprintf("its %s is not as %s at %s requires", describeField(&r.matchers[i]), r.id, r.position)
		}
	}
	return ""
}

// mayMatchFields reports whether any server could find all of a restriction's parameters and headers in q.
func (r *Rule) mayMatchFields(q *Request) bool {
	for i := range r.matchers {
		if !q.match(&r.matchers[i]).Possibly {
			return false
		}
	}
	return true
}

// fieldDoubt says why a restriction applies to q although q does not clearly match it, or returns "".
func (r *Rule) fieldDoubt(q *Request) string {
	for i := range r.matchers {
		if o := q.match(&r.matchers[i]); o.Doubt != "" {
			return fmt.Sprintf(" (it can't rule out the %s: %s)", describeField(&r.matchers[i]), o.Doubt)
		}
	}
	return ""
}

// readsFields reports whether a rule for q's host, method and path has match_query or match_headers.
func (p *Policy) readsFields(q *Request) bool {
	for _, rules := range [...][]*Rule{p.denies, p.asks, p.grants} {
		for _, r := range rules {
			if r.matchers != nil && r.names(q.Target) && r.restrictsMethod(q) && r.reaches(q, func() urlpath.Path { return urlpath.Read(q.Path) }) {
				return true
			}
		}
	}
	return false
}
