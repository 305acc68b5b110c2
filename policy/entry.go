package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unique"

	"golang.org/x/net/publicsuffix"

	"github.com/postern/postern/internal/util/textfile"
)

// An entry is one item of hosts, hosts_file or except.
type entry struct {
	name      string                      // name has no leading "*." or ".".
	addresses unique.Handle[netip.Prefix] // addresses is set for formAddress. A handle is a quarter of the size of a Prefix.
	ports     ports
	form      form
}

func (e entry) prefix() netip.Prefix {
	if e.form != formAddress {
		return netip.Prefix{}
	}
	return e.addresses.Value()
}

type form uint8

const (
	formExact   form = iota // a.com
	formBelow               // *.a.com
	formDomain              // .a.com
	formAll                 // *
	formAddress             // 203.0.113.0/24
)

// ports is one port, or one of the two sets below.
type ports int32

const (
	webPorts ports = -1 // 80 and 443
	allPorts ports = -2
)

func (p ports) has(port uint16) bool {
	return p == allPorts || p == ports(port) || p == webPorts && (port == 80 || port == 443)
}

func (p ports) list() []uint16 {
	switch p {
	case allPorts:
		return nil
	case webPorts:
		return []uint16{80, 443}
	}
	return []uint16{uint16(p)}
}

func schemePort(scheme string) uint16 {
	switch strings.ToLower(scheme) {
	case "http", "ws":
		return 80
	case "https", "wss":
		return 443
	}
	return 0
}

// parseEntry reads an entry. unwritten gives the ports of an entry that names none.
func parseEntry(text string, unwritten ports) (entry, error) {
	if isUsualName(text) {
		return entry{name: text, ports: unwritten}, nil
	} else if name, ok := strings.CutPrefix(text, "."); ok && isUsualName(name) {
		return entry{name: name, ports: unwritten, form: formDomain}, nil
	}
	return parseAnyEntry(text, unwritten)
}

// isUsualName reports whether text is already a canonical name. It is the fast path for long lists.
func isUsualName(text string) bool {
	label := 0 // label is where the current label begins.
	for i := range len(text) {
		switch c := text[i]; {
		case c >= 'a' && c <= 'z', c >= '0' && c <= '9', c == '-':
		case c != '.' || i == label || i-label > 63:
			return false
		default:
			label = i + 1
		}
	}
	return len(text) <= 253 && label < len(text) && len(text)-label <= 63 && text[label] >= 'a'
}

func parseAnyEntry(text string, unwritten ports) (entry, error) {
	if err := checkOneEntry(text); err != nil {
		return entry{}, err
	}
	scheme, rest, isURL := strings.Cut(text, "://")
	if !isURL {
		rest = text
	}
	rest = strings.TrimSuffix(rest, "/")
	hostText, portText, hasPort := cutPort(rest)
	e := entry{ports: unwritten}
	var err error
	if before, _, slash := strings.Cut(rest, "/"); slash || strings.ContainsAny(rest, "?#") {
		if _, ok := parseAddr(strings.Trim(before, "[]")); isURL || !ok {
			return entry{}, errors.New(`an entry names only a host; put the path in the rule's paths, as in paths = ["/docs/**"]`)
		}
	}
	if addr, ok := parseAddr(hostText); ok {
		e.form, e.addresses = formAddress, unique.Make(netip.PrefixFrom(addr, addr.BitLen()))
	} else if strings.Contains(hostText, "/") {
		var prefix netip.Prefix
		prefix, err = parsePrefix(hostText)
		e.form, e.addresses = formAddress, unique.Make(prefix)
	} else {
		e.form, e.name, err = parseNamePattern(hostText)
	}
	switch {
	case err != nil:
		return entry{}, err
	case portText == "*":
		e.ports = allPorts
	case hasPort:
		port, err := parsePort(portText)
		e.ports = ports(port)
		return e, err
	case isURL && unwritten != allPorts:
		if e.ports = ports(schemePort(scheme)); e.ports == 0 {
			return entry{}, fmt.Errorf("write the port out, as in %q", rest+":PORT")
		}
	}
	return e, nil
}

func checkOneEntry(text string) error {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < '-' && r != '*' || r == ';' || r == '@' || r > '~' }) && text != "" {
		return nil
	}
	switch {
	case text == "":
		return errors.New("an entry can't be empty")
	case strings.ContainsAny(text, textfile.CurlyQuotes):
		return errors.New("it has curly quotes in it; remove them")
	case strings.ContainsAny(text, `"'`):
		return errors.New("it has quotes in it; remove them")
	case strings.ContainsAny(text, ",;") || strings.ContainsFunc(text, textfile.IsBlank):
		return errors.New("an entry is one host, with no comma or space; for two hosts use two entries")
	case strings.Contains(text, "@"):
		return errors.New("an entry has no user or password; keys go in a credential block")
	}
	return nil
}

// parsePrefix reads a CIDR range or a single address.
func parsePrefix(text string) (netip.Prefix, error) {
	if addr, ok := parseAddr(text); ok {
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	p, err := netip.ParsePrefix(strings.ReplaceAll(strings.ReplaceAll(text, "[", ""), "]", ""))
	if err != nil {
		return netip.Prefix{}, errors.New("it is not an address or a range such as 10.20.0.0/16")
	}
	if p != p.Masked() {
		return netip.Prefix{}, fmt.Errorf("write %q for the range, or %q for the one address", p.Masked(), p.Addr())
	}
	if p.Addr().Is4In6() {
		p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
	}
	return p, nil
}

func parseNamePattern(text string) (form, string, error) {
	if text == "*" {
		return formAll, "", nil
	}
	f := formExact
	if rest, ok := strings.CutPrefix(text, "*."); ok {
		f, text = formBelow, rest
	} else if rest, ok := strings.CutPrefix(text, "."); ok {
		f, text = formDomain, rest
	}
	if strings.Contains(text, "*") && strings.Trim(text, "0123456789.*") == "" {
		return 0, "", errors.New("for a range of addresses write a CIDR range, such as 10.20.0.0/16")
	}
	name, err := canonicalName(text, true)
	if err != nil || !strings.Contains(name, "*") {
		return f, name, err
	}
	if tail := literalTail(name); tail == "" || isPublicSuffix(tail) {
		const problem = "a star in the registrable domain would match other owners' domains"
		if domain := strings.TrimPrefix(name, "*"); !strings.Contains(domain, "*") && !isPublicSuffix(strings.TrimPrefix(domain, ".")) {
			return 0, "", fmt.Errorf("%s; for a domain and every name below it write %q", problem, "."+domain)
		}
		return 0, "", errors.New(problem + "; list the domains one by one")
	}
	for label := range strings.SplitSeq(name, ".") {
		if strings.Contains(label, "**") {
			return 0, "", errors.New(`** has no meaning in a host; a leading "*." already matches at any depth`)
		}
		if strings.Contains(label, "*") && strings.HasPrefix(label, "xn--") {
			return 0, "", errors.New("a star can't be part of an international label")
		}
	}
	return f, name, nil
}

// literalTail returns the labels after the last one that holds a star.
func literalTail(name string) string {
	star := strings.LastIndexByte(name, '*')
	if star < 0 {
		return name
	}
	_, tail, _ := strings.Cut(name[star:], ".")
	return tail
}

func isPublicSuffix(name string) bool {
	suffix, _ := publicsuffix.PublicSuffix(name)
	return suffix == name
}

// spansOwners reports whether e matches hosts that anyone can register.
func (e entry) spansOwners() bool {
	switch e.form {
	case formBelow, formDomain:
		return isPublicSuffix(e.name)
	case formAddress:
		return e.prefix().Bits() == 0
	default:
		return e.form == formAll
	}
}

// A portRange includes both of its ends. The zero portRange is empty.
type portRange struct{ low, high uint16 }

func (r portRange) has(port uint16) bool { return r.low != 0 && r.low <= port && port <= r.high }

// parsePortRange reads PORT or LOW-HIGH. It returns the empty range for anything else.
func parsePortRange(text string) portRange {
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	low, _ := parsePort(strings.TrimSpace(first))
	high, _ := parsePort(strings.TrimSpace(last))
	if low == 0 || high < low {
		return portRange{}
	}
	return portRange{low, high}
}
