package broker

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/policy"
)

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
