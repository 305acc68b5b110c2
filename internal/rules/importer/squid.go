package importer

import (
	"errors"
	"slices"
	"strings"
)

// Squid reads the file of a dstdomain ACL, or a squid.conf's dstdomain ACLs and the http_access lines that use them.
func Squid(text string, o Options) (*Result, error) {
	s := &squid{Result: &Result{}, types: map[string]string{"all": "src", "localhost": "src"}, domains: map[string][]host{}}
	lines := readLines(text)
	kind := allow
	if o.Deny {
		kind = deny
	}
	starts := func(word string) bool {
		return slices.ContainsFunc(lines, func(l line) bool { return l.words[0] == word })
	}
	switch {
	case starts("http_access") && o.Deny:
		return nil, errors.New("its http_access lines say what is denied; leave --deny out")
	case starts("http_access"):
		s.readConfig(lines)
		for _, l := range s.only {
			s.omit(l.where, l.String(), negated)
		}
		for _, name := range s.unused {
			s.omit("acl "+name, "", "no http_access line that was carried over uses it")
		}
	case starts("acl"):
		s.readConfig(lines)
		for _, l := range lines {
			if len(l.words) > 2 && l.words[0] == "acl" && l.words[2] != "dstdomain" {
				s.omit(l.where, strings.Join(l.words[:3], " "), "only dstdomain ACLs are carried over")
			}
		}
		for _, name := range s.unused {
			s.add(rule{kind: kind, label: name, hosts: s.domains[name]})
		}
	default:
		list := rule{kind: kind, label: o.Name}
		for _, l := range lines {
			if len(l.words) > 1 && slices.ContainsFunc(l.words, func(w string) bool { return !strings.Contains(w, ".") }) {
				s.omit(l.where, l.String(), "it is no list of domains")
			} else {
				list.hosts = append(list.hosts, s.readDomains(l.where, l.words)...)
			}
		}
		s.add(list)
	}
	if slices.ContainsFunc(s.rules, func(r *rule) bool { return r.kind == allow }) {
		s.note(portNote)
	}
	return s.Result, nil
}

const (
	portNote = `an allowed host with no port now means ports 80 and 443; for any port write "HOST:*"`
	negated  = "what it lets through depends on the other lines; import the ACL's domains as a plain list"
)

type squid struct {
	*Result
	types   map[string]string // of every ACL
	domains map[string][]host // of the dstdomain ACLs
	unused  []string
	closed  bool   // a line has denied all the rest
	only    []line // the lines that deny all but one ACL's domains, and have no allow after them yet
}

func (s *squid) readDomains(where string, words []string) (hosts []host) {
	for _, word := range words {
		switch {
		case word == "-n" || word == "-i" || word == "--":
		case strings.HasPrefix(word, `"`):
			s.omit(where, strings.Trim(word, `"`), "it names a file; import that by itself")
		case strings.ContainsAny(word, "*:/"):
			s.omit(where, word[strings.LastIndexByte(word, '@')+1:], `it matches nothing in Squid, where ".example.com" is a domain and all below it`)
		default:
			hosts = append(hosts, host{word, where})
		}
	}
	return hosts
}

func (s *squid) readConfig(lines []line) {
	for _, l := range lines {
		if l.words[0] != "acl" {
			continue
		} else if len(l.words) < 3 {
			s.omit(l.where, l.String(), "an acl has a name and a type")
			continue
		}
		name := l.words[1]
		if s.types[name] = l.words[2]; l.words[2] == "dstdomain" {
			if s.domains[name] = append(s.domains[name], s.readDomains(l.where, l.words[3:])...); !slices.Contains(s.unused, name) {
				s.unused = append(s.unused, name)
			}
		}
	}
	for _, l := range lines {
		switch l.words[0] {
		case "acl":
		case "http_access":
			s.readAccess(l)
		default:
			// Only its name: a cache_peer line can hold a password.
			s.omit(l.where, l.words[0], "only acl and http_access lines are read")
		}
	}
}

// readAccess takes a line with one dstdomain ACL. A condition on the client's
// address is dropped, as the client is the sandbox.
func (s *squid) readAccess(l line) {
	if len(l.words) < 3 || l.words[1] != string(allow) && l.words[1] != string(deny) {
		s.omit(l.where, l.String(), "http_access takes allow or deny, and ACLs")
		return
	}
	kind := ruleKind(l.words[1])
	var domains, conditions []string
	for _, word := range l.words[2:] {
		switch s.types[strings.TrimPrefix(word, "!")] {
		case "dstdomain":
			domains = append(domains, word)
		case "src":
			if word != "all" && len(l.words) > 3 {
				s.note("conditions on the client's address are dropped")
			}
		default:
			conditions = append(conditions, word)
		}
	}
	switch {
	case s.closed:
		s.omit(l.where, l.String(), "Squid never gets to it")
	case l.String() == "http_access deny all":
		s.closed = true
	case kind == deny && len(l.words) == 3 && len(domains) == 1 && domains[0][0] == '!':
		s.only = append(s.only, l)
	case kind == allow && domains == nil && conditions == nil && len(s.only) == 1:
		s.use(allow, s.only[0].words[2][1:])
		s.only = nil
	case len(domains) != 1:
		s.omit(l.where, l.String(), "only lines with one dstdomain ACL are carried over")
	case strings.HasPrefix(domains[0], "!"):
		s.omit(l.where, l.String(), negated)
	case kind == allow && s.only != nil:
		s.omit(l.where, l.String(), "without "+s.only[0].where+" it would allow more")
	case kind == allow && conditions != nil:
		s.omit(l.where, l.String(), "without "+strings.Join(conditions, " and ")+" it would allow more")
	default:
		if conditions != nil {
			s.note(l.where + " now denies whatever " + strings.Join(conditions, " and ") + " would say")
		}
		if kind == deny && slices.ContainsFunc(s.rules, func(r *rule) bool { return r.kind == allow }) {
			s.note("a deny now beats an allow that stood before it; give the deny an except for such hosts")
		}
		s.use(kind, domains[0])
	}
}

func (s *squid) use(kind ruleKind, acl string) {
	s.add(rule{kind: kind, label: acl, hosts: s.domains[acl]})
	s.unused = slices.DeleteFunc(s.unused, func(name string) bool { return name == acl })
}
