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

// A Refusal says why a request must not be sent, although the policy allows it.
type Refusal struct {
	Reason  audit.Reason
	Message string
	Rule    *policy.Rule
}

// A selection holds the state of one call to Select.
type selection struct {
	Use
	request *http.Request
	inScope []*credential
	keyless []*credential // those at the host that have no secret, and only a say about foreign keys
	named   []*credential // the credentials whose placeholders the request contains
	ownKey  bool          // the request keeps a key of the client's own
}

// Select chooses the credential for a request, which may be none. inScope are the credentials whose rules match the
// request, and atHost are all those for its host and port. Select removes placeholders, and keys that must not be
// forwarded, from r's header and query. It does not read the body.
func (b *Broker) Select(r *http.Request, inScope, atHost []*policy.Credential) (Use, *Refusal) {
	s := selection{Use: Use{atHost: b.lookUp(atHost)}, request: r, inScope: b.lookUp(inScope)}
	if len(s.inScope) < len(inScope) {
		return Use{}, &Refusal{audit.NoSecret, "the broker was not given this credential", inScope[0].Rule}
	}
	for _, c := range atHost {
		if c.Keyless {
			s.keyless = append(s.keyless, &credential{Credential: c})
		}
	}
	if refused := cmp.Or(s.readPlaceholders(b.all()), s.clearHeaders(), s.clearURL()); refused != nil {
		return Use{}, refused
	}
	if i := slices.IndexFunc(atHost, (*policy.Credential).Vouches); i >= 0 {
		s.voucher = cmp.Or(b.lookUp(atHost[i : i+1])...)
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
		s.chosen = candidates[0]
		s.Credential = inScope[slices.IndexFunc(inScope, s.chosen.Is)]
		if _, _, ok := s.chosen.inPath(r); !ok && s.chosen.Place == policy.InPath {
			return Use{}, &Refusal{audit.InvalidInput, "its path has no place for the key, as in " + s.chosen.Format, s.chosen.Rule}
		}
		refused = s.chosen.injector.check(s.Use, r)
	} else if s.named != nil {
		s.Withheld = s.named[0].Credential
	}
	return s.Use, cmp.Or(refused, s.dropStrays())
}

// Named returns the names of the credentials in atHost whose placeholders r contains. It does not change r.
func (b *Broker) Named(r *http.Request, atHost []*policy.Credential) (names []string) {
	s := selection{Use: Use{atHost: b.lookUp(atHost)}, request: r}
	s.readPlaceholders(s.atHost) // none of these can be a leak
	for _, c := range s.named {
		names = append(names, c.Name)
	}
	return names
}

// candidates returns the credentials that the request could get. More than one makes it ambiguous.
func (s *selection) candidates() ([]*credential, *Refusal) {
	var intercepting []*credential
	for _, c := range s.atHost {
		if !c.injector.intercepts(s.request) {
			continue
		} else if !slices.Contains(s.inScope, c) {
			return nil, &Refusal{audit.ByRule, c.Rule.ID() + " must see this request, and does not allow it", c.Rule}
		}
		intercepting = append(intercepting, c)
	}
	if intercepting != nil {
		for _, c := range s.inScope {
			if _, isKey := c.injector.(*tokenInjector); isKey && slices.Contains(s.named, c) {
				s.traded = c
			}
		}
		// The key would travel on the other credential's connection, to a server that its own CAs might reject.
		if key, other := s.traded, intercepting[0]; key != nil && (key.TLS.Roots != other.TLS.Roots || key.TLS.ServerName != other.TLS.ServerName) {
			message := fmt.Sprintf("it needs both %s and %s; give them the same CAs and tls_server_name", key.Rule.ID(), other.Rule.ID())
			return nil, &Refusal{audit.Ambiguous, message, key.Rule}
		}
		return intercepting, nil
	}
	return slices.DeleteFunc(s.inScope, func(c *credential) bool {
		if s.named != nil {
			// A placeholder that is out of its scope never gets another credential's secret, unless its own credential
			// is optional.
			return !slices.ContainsFunc(s.named, func(named *credential) bool { return named == c || named.YieldsTo(c.Credential) })
		}
		return s.ownKey && !c.IsCertificateOnly() || !c.injector.implicit(s.request)
	}), nil
}

// lookUp returns the broker's state for each of blocks, in the policy's order.
func (b *Broker) lookUp(blocks []*policy.Credential) []*credential {
	var found []*credential
	for _, c := range b.all() {
		if slices.ContainsFunc(blocks, c.Is) {
			found = append(found, c)
		}
	}
	return found
}

// decoded undoes the encodings in which a client may have put a placeholder: Basic authentication and % escapes.
func decoded(text string) string {
	if len(text) > 6 && strings.EqualFold(text[:6], "Basic ") {
		user, password, _ := parseBasic(text)
		return user + ":" + password
	}
	if unescaped, err := url.PathUnescape(text); err == nil {
		return unescaped
	}
	// One invalid escape must not hide a placeholder elsewhere in a query.
	pairs := strings.Split(text, "&")
	for i, pair := range pairs {
		if unescaped, err := url.PathUnescape(pair); err == nil {
			pairs[i] = unescaped
		}
	}
	return strings.Join(pairs, "&")
}

func recognised(text string, credentials []*credential) bool {
	text = decoded(text)
	return slices.ContainsFunc(credentials, func(c *credential) bool { return c.injector.recognises(text) })
}

// readPlaceholders finds the placeholders in the header and the URL, and refuses one that is meant for another host. It
// ignores the body, because an agent tells its model whatever it has seen, placeholders included.
func (s *selection) readPlaceholders(all []*credential) *Refusal {
	if len(all) == 0 {
		return nil
	}
	texts := []string{s.request.URL.EscapedPath(), s.request.URL.RawQuery}
	for _, values := range s.request.Header {
		texts = append(texts, values...)
	}
	for _, text := range texts {
		text = decoded(text)
		for _, c := range all {
			if !c.injector.recognises(text) {
				continue
			}
			if !slices.ContainsFunc(s.atHost, func(here *credential) bool { return here.placeholder == c.placeholder }) {
				return &Refusal{audit.Leak, fmt.Sprintf("it holds the placeholder of %s, which is not for this host", c.Rule.ID()), c.Rule}
			}
			s.named = append(s.named, c)
		}
	}
	return nil
}

// decideForeignKey decides whether a key that is not postern's is forwarded, dropped or refused. where names the header
// or parameter for the message, and cares reports whether a credential takes keys in that place.
func (s *selection) decideForeignKey(where string, cares func(*credential) bool) (passes bool, refused *Refusal) {
	c := cmp.Or(strictest(s.covering(), cares), strictest(s.atHost, cares), strictest(s.keyless, cares))
	if c.Foreign == policy.ReplaceForeign {
		if unset := strictest(s.keyless, cares); unset != nil {
			s.Unset = unset.Credential
		}
	}
	if c.Foreign != policy.RefuseForeign {
		return c.Foreign == policy.PassForeign, nil
	}
	message := fmt.Sprintf("its %s holds a key that is not postern's", where)
	if c.Keyless {
		message += ", which has none in " + c.Secret.Env
	}
	return false, &Refusal{audit.ForeignKey, message, c.Rule}
}

// covering returns the credentials that are in scope, or would be if they had their keys.
func (s *selection) covering() []*credential {
	all := slices.Clip(s.inScope)
	for _, c := range s.keyless {
		yields := slices.ContainsFunc(s.inScope, func(other *credential) bool { return c.YieldsTo(other.Credential) })
		// The admin's limit does not cap a keyless credential, so it must not pass what a real one would refuse.
		loosens := c.Foreign == policy.PassForeign && s.atHost != nil
		if !yields && !loosens && c.Covers(s.request.Method, cmp.Or(s.request.URL.RawPath, writtenPath(s.request))) {
			all = append(all, c)
		}
	}
	return all
}

// guards returns the credentials that say where the host takes keys.
func (s *selection) guards() []*credential { return append(slices.Clip(s.atHost), s.keyless...) }

// strictest returns the credential with the strictest foreign setting among those that care, or nil.
func strictest(credentials []*credential, cares func(*credential) bool) *credential {
	leniency := func(c *credential) int {
		return slices.Index([]policy.Foreign{policy.ReplaceForeign, policy.PassForeign}, c.Foreign)
	}
	var found *credential
	for _, c := range credentials {
		if cares(c) && (found == nil || leniency(c) < leniency(found)) {
			found = c
		}
	}
	return found
}

// clearHeaders removes the key headers that have a placeholder, and applies the foreign setting to the others.
func (s *selection) clearHeaders() *Refusal {
	header := s.request.Header
	for _, c := range s.guards() {
		for _, name := range c.KeyHeaders {
			for _, value := range header[name] {
				switch ours := recognised(value, s.named); {
				case ours && s.bringsAnotherKey(value):
					if _, refused := s.decideForeignKey(name+" header", func(*credential) bool { return true }); refused != nil {
						return refused
					}
				case ours:
					if s.taken == nil {
						s.taken = http.Header{}
					}
					s.taken.Add(name, s.withOnePlaceholder(value))
				case value != "":
					passes, refused := s.decideForeignKey(name+" header", func(c *credential) bool { return slices.Contains(c.KeyHeaders, name) })
					if refused != nil {
						return refused
					} else if passes {
						continue
					}
				}
				// Remove the whole header, so that no other key can be sent beside a placeholder.
				delete(header, name)
			}
			s.ownKey = s.ownKey || header[name] != nil
		}
	}
	return nil
}

// withOnePlaceholder replaces the user of a Basic login that has a placeholder as both user and password, so that only
// one of them needs the secret.
func (s *selection) withOnePlaceholder(value string) string {
	if user, password, ok := parseBasic(value); ok && recognised(user, s.named) && recognised(password, s.named) {
		return "Basic " + encodeBasic("x-access-token:"+password)
	}
	return value
}

// maxUserName is the length of the longest user name allowed beside a placeholder, unless it is an email address.
// Anything longer could be a key.
const maxUserName = 19

// bringsAnotherKey reports whether the half of a Basic login that has no placeholder could be a key. Many services read
// only one half, and would use that key.
func (s *selection) bringsAnotherKey(value string) bool {
	user, password, _ := parseBasic(value)
	return !recognised(password, s.named) && len(password) > maxUserName ||
		!recognised(user, s.named) && len(user) > maxUserName && !strings.Contains(user, "@")
}

// clearURL does the same as clearHeaders for the keys in the query and the path.
func (s *selection) clearURL() (refused *Refusal) {
	foreign := func(value, where string, cares func(*credential) bool) (passes bool) {
		if value != "" && !recognised(value, s.named) && refused == nil {
			passes, refused = s.decideForeignKey(where, cares)
			s.ownKey = s.ownKey || passes
		}
		return passes
	}
	for _, c := range s.guards() {
		for _, param := range c.KeyParams {
			cares := func(other *credential) bool { return slices.Contains(other.KeyParams, param) }
			s.request.URL.RawQuery = without(s.request.URL.RawQuery, "&", func(pair string) (drop bool) {
				// Some servers also split at a semicolon.
				for part := range strings.SplitSeq(pair, ";") {
					if name, value, _ := strings.Cut(part, "="); strings.EqualFold(decoded(name), param) {
						drop = !foreign(value, param+" parameter", cares) || drop
					}
				}
				return drop
			})
		}
		if c.Place != policy.InPath {
			continue
		} else if key, _, ok := c.inPath(s.request); ok {
			foreign(key, "path", func(other *credential) bool { return other.Format == c.Format })
		}
	}
	return refused
}

// listSeparators names the headers that are lists. From these only the item with a placeholder is removed, because the
// server needs the others.
var listSeparators = map[string]string{"Cookie": ";", "Sec-Websocket-Protocol": ","}

// dropStrays removes placeholders from the places where their credential takes no key. They are never replaced with the
// secret there, because the server might store it. Removing part of a path would change the request's meaning, so a
// path with a stray placeholder is refused.
func (s *selection) dropStrays() *Refusal {
	if s.named == nil {
		return nil
	}
	stray := func(text string) bool { return recognised(text, s.named) }
	for name, values := range s.request.Header {
		if !slices.ContainsFunc(values, stray) {
			continue
		}
		values = slices.Clone(values)
		if separator, isList := listSeparators[name]; isList {
			for i, value := range values {
				values[i] = strings.TrimSpace(without(value, separator, stray))
			}
		}
		if s.request.Header[name] = slices.DeleteFunc(values, func(v string) bool { return v == "" || stray(v) }); len(s.request.Header[name]) == 0 {
			delete(s.request.Header, name)
		}
	}
	u := s.request.URL
	u.RawQuery = without(u.RawQuery, "&", func(pair string) bool {
		return stray(pair) && (s.chosen == nil || !s.chosen.injector.readsParam(pair))
	})
	path := u.EscapedPath()
	if s.chosen != nil && s.chosen.Place == policy.InPath {
		_, path, _ = s.chosen.inPath(s.request)
	}
	if i := slices.IndexFunc(s.named, func(c *credential) bool { return c.injector.recognises(decoded(path)) }); i >= 0 {
		r := s.named[i].Rule
		return &Refusal{audit.InvalidInput, fmt.Sprintf("its path holds the placeholder of %s, whose secret does not go there", r.ID()), r}
	}
	return nil
}

// without returns list without the items for which drop reports true.
func without(list, separator string, drop func(string) bool) string {
	return strings.Join(slices.DeleteFunc(strings.Split(list, separator), drop), separator)
}
