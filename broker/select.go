package broker

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/policy"
)

// A Refusal says why a request that the policy allowed must not be sent.
type Refusal struct {
	Reason  audit.Reason
	Message string
	Rule    *policy.Rule
}

// A selection is the work of Select.
type selection struct {
	Use
	request *http.Request
	inScope []*holder
	named   []*holder // those whose placeholders were sent
	ownKey  bool      // the client's own key goes on
}

// Select chooses the credential for a request, which may be none. inScope are
// the credentials whose scope holds the request, and atHost all those for its
// target. Select removes from r's header and query the keys that must not go on.
func (b *Broker) Select(r *http.Request, inScope, atHost []*policy.Credential) (Use, *Refusal) {
	s := selection{Use: Use{atHost: b.holdersOf(atHost)}, request: r, inScope: b.holdersOf(inScope)}
	if len(s.inScope) < len(inScope) {
		return Use{}, &Refusal{audit.NoSecret, "the broker was not given this credential", inScope[0].Rule}
	}
	if refused := cmp.Or(s.readPlaceholders(b.holders), s.clearHeaders(), s.clearURL()); refused != nil {
		return Use{}, refused
	}
	candidates, refused := s.candidates()
	if refused != nil {
		return Use{}, refused
	}
	if len(candidates) > 1 {
		a, z := candidates[0].Rule, candidates[1].Rule
		return Use{}, &Refusal{audit.Ambiguous, fmt.Sprintf("both %s and %s match it", a.ID(), z.ID()), a}
	}
	if len(candidates) == 1 {
		s.holder = candidates[0]
		s.Credential = inScope[slices.IndexFunc(inScope, s.holder.Is)]
		if _, _, ok := s.holder.inPath(r); !ok && s.holder.Place == policy.InPath {
			return Use{}, &Refusal{audit.InvalidInput, "its path has no place for the key, as in " + s.holder.Format, s.holder.Rule}
		}
		if v, ok := s.holder.scheme.(vetter); ok {
			refused = v.vet(s.Use, r)
		}
	} else if s.named != nil {
		s.Withheld = s.named[0].Credential
	}
	return s.Use, cmp.Or(refused, s.dropStrays())
}

// Named returns the names of those credentials in atHost whose placeholders r holds.
func (b *Broker) Named(r *http.Request, atHost []*policy.Credential) (names []string) {
	s := selection{Use: Use{atHost: b.holdersOf(atHost)}, request: r}
	s.readPlaceholders(s.atHost) // none of these can be a leak
	for _, h := range s.named {
		names = append(names, h.Name)
	}
	return names
}

func (s *selection) candidates() ([]*holder, *Refusal) {
	var claimants []*holder
	for _, h := range s.atHost {
		if c, ok := h.scheme.(claimant); !ok || !c.claims(s.request) {
			continue
		} else if !slices.Contains(s.inScope, h) {
			return nil, &Refusal{audit.ByRule, h.Rule.ID() + " must see this request, and does not allow it", h.Rule}
		}
		claimants = append(claimants, h)
	}
	if claimants != nil {
		return claimants, nil
	}
	return slices.DeleteFunc(s.inScope, func(h *holder) bool {
		if s.named != nil {
			// A placeholder that is out of its scope never gets another's secret, unless its credential is optional.
			return !slices.ContainsFunc(s.named, func(named *holder) bool { return named == h || named.YieldsTo(h.Credential) })
		}
		return s.ownKey || !h.scheme.volunteers(s.request)
	}), nil
}

func (b *Broker) holdersOf(credentials []*policy.Credential) []*holder {
	var found []*holder
	for _, h := range b.holders {
		if slices.ContainsFunc(credentials, h.Is) {
			found = append(found, h)
		}
	}
	return found
}

// plain undoes the encodings in which a client may put a placeholder.
func plain(text string) string {
	if len(text) > 6 && strings.EqualFold(text[:6], "Basic ") {
		user, password, _ := basicIn(text)
		return user + ":" + password
	}
	if unescaped, err := url.PathUnescape(text); err == nil {
		return unescaped
	}
	// One bad escape must not hide a placeholder elsewhere in a query.
	pairs := strings.Split(text, "&")
	for i, pair := range pairs {
		if unescaped, err := url.PathUnescape(pair); err == nil {
			pairs[i] = unescaped
		}
	}
	return strings.Join(pairs, "&")
}

func recognised(text string, holders []*holder) bool {
	text = plain(text)
	return slices.ContainsFunc(holders, func(h *holder) bool { return h.scheme.recognises(text) })
}

// readPlaceholders looks in the header and the URL. A body is left alone: an
// agent tells its model whatever it has seen, placeholders included.
func (s *selection) readPlaceholders(all []*holder) *Refusal {
	if len(all) == 0 {
		return nil
	}
	texts := []string{s.request.URL.EscapedPath(), s.request.URL.RawQuery}
	for _, values := range s.request.Header {
		texts = append(texts, values...)
	}
	for _, text := range texts {
		text = plain(text)
		for _, h := range all {
			if !h.scheme.recognises(text) {
				continue
			}
			if !slices.ContainsFunc(s.atHost, func(here *holder) bool { return here.placeholder == h.placeholder }) {
				return &Refusal{audit.Leak, fmt.Sprintf("it holds the placeholder of %s, which is not for this host", h.Rule.ID()), h.Rule}
			}
			s.named = append(s.named, h)
		}
	}
	return nil
}

// judge says whether a key that is not postern's goes on. minds tells which
// credentials care about the place where it is.
func (s *selection) judge(where string, minds func(*holder) bool) (passes bool, refused *Refusal) {
	switch h := cmp.Or(strictest(s.inScope, minds), strictest(s.atHost, minds)); h.Foreign {
	case policy.ReplaceForeign:
		return false, nil
	case policy.PassForeign:
		return true, nil
	default:
		return false, &Refusal{audit.ForeignKey, fmt.Sprintf("its %s holds a key that is not postern's", where), h.Rule}
	}
}

// strictest returns the credential that is hardest on a foreign key, if any minds it.
func strictest(holders []*holder, minds func(*holder) bool) *holder {
	leniency := func(h *holder) int {
		return slices.Index([]policy.Foreign{policy.ReplaceForeign, policy.PassForeign}, h.Foreign)
	}
	var found *holder
	for _, h := range holders {
		if minds(h) && (found == nil || leniency(h) < leniency(found)) {
			found = h
		}
	}
	return found
}

func (s *selection) clearHeaders() *Refusal {
	header := s.request.Header
	for _, h := range s.atHost {
		for _, name := range h.KeyHeaders {
			for _, value := range header[name] {
				switch ours := recognised(value, s.named); {
				case ours && s.bringsAnotherKey(value):
					if _, refused := s.judge(name+" header", func(*holder) bool { return true }); refused != nil {
						return refused
					}
				case ours:
					if s.taken == nil {
						s.taken = http.Header{}
					}
					s.taken.Add(name, s.withOnePlaceholder(value))
				case value != "":
					passes, refused := s.judge(name+" header", func(h *holder) bool { return slices.Contains(h.KeyHeaders, name) })
					if refused != nil {
						return refused
					} else if passes {
						continue
					}
				}
				// The whole header goes, so that nothing can ride beside a placeholder.
				delete(header, name)
			}
			s.ownKey = s.ownKey || header[name] != nil
		}
	}
	return nil
}

// withOnePlaceholder gives a Basic login that has a placeholder in both halves an ordinary user.
func (s *selection) withOnePlaceholder(value string) string {
	if user, password, ok := basicIn(value); ok && recognised(user, s.named) && recognised(password, s.named) {
		return "Basic " + basic("x-access-token:"+password)
	}
	return value
}

// longestName is the longest user that may stand beside a placeholder, unless it is an email address.
const longestName = 19

// bringsAnotherKey reports whether the other half of a Basic login could be a
// key. Many services read only one half.
func (s *selection) bringsAnotherKey(value string) bool {
	user, password, _ := basicIn(value)
	return !recognised(password, s.named) && len(password) > longestName ||
		!recognised(user, s.named) && len(user) > longestName && !strings.Contains(user, "@")
}

func (s *selection) clearURL() (refused *Refusal) {
	foreign := func(value, where string, minds func(*holder) bool) (passes bool) {
		if value != "" && !recognised(value, s.named) && refused == nil {
			passes, refused = s.judge(where, minds)
			s.ownKey = s.ownKey || passes
		}
		return passes
	}
	for _, h := range s.atHost {
		for _, param := range h.KeyParams {
			minds := func(other *holder) bool { return slices.Contains(other.KeyParams, param) }
			s.request.URL.RawQuery = without(s.request.URL.RawQuery, "&", func(pair string) (drop bool) {
				// Some servers also split at a semicolon.
				for part := range strings.SplitSeq(pair, ";") {
					if name, value, _ := strings.Cut(part, "="); strings.EqualFold(plain(name), param) {
						drop = !foreign(value, param+" parameter", minds) || drop
					}
				}
				return drop
			})
		}
		if h.Place != policy.InPath {
			continue
		} else if key, _, ok := h.inPath(s.request); ok {
			foreign(key, "path", func(other *holder) bool { return other.Format == h.Format })
		}
	}
	return refused
}
