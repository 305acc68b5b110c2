package policy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

const localhost = "localhost"

// A Host is a canonical name or IP address. Two spellings of the same host compare equal with ==.
type Host struct {
	name string
	addr netip.Addr
}

// ParseHost accepts a name in any case, in Unicode or with one final dot, and
// an address with or without brackets. It refuses what resolvers read in
// different ways, such as 203.0.113.07.
func ParseHost(s string) (Host, error) {
	if addr, ok := parseAddr(s); ok {
		return Host{addr: addr}, nil
	}
	name, err := canonicalName(s, false)
	if err != nil {
		return Host{}, fmt.Errorf("%q is not a host: %w", s, err)
	}
	return Host{name: name}, nil
}

// Addr returns the address, which is not valid if h is a name.
func (h Host) Addr() netip.Addr { return h.addr }

// IsLocalhost reports whether h is localhost, 127.0.0.1 or ::1.
func (h Host) IsLocalhost() bool {
	return h.name == localhost || h.addr == netip.AddrFrom4([4]byte{127, 0, 0, 1}) || h.addr == netip.IPv6Loopback()
}

// String returns the name in lower-case ASCII, or the address without brackets.
func (h Host) String() string {
	if h.addr.IsValid() {
		return h.addr.String()
	}
	return h.name
}

// A Target is where a connection goes.
type Target struct {
	Host Host
	Port uint16
}

// ParseTarget reads HOST:PORT. Without a port it takes defaultPort, unless that is 0.
func ParseTarget(s string, defaultPort uint16) (Target, error) {
	hostText, portText, hasPort := cutPort(s)
	host, err := ParseHost(hostText)
	switch {
	case err != nil:
		return Target{}, err
	case hasPort:
		port, err := parsePort(portText)
		return Target{host, port}, err
	case defaultPort == 0:
		return Target{}, fmt.Errorf("%q has no port", s)
	}
	return Target{host, defaultPort}, nil
}

// String returns HOST:PORT.
func (t Target) String() string { return net.JoinHostPort(t.Host.String(), strconv.Itoa(int(t.Port))) }

// cutPort splits off a port, leaving the colons of an IPv6 address alone.
func cutPort(s string) (host, port string, found bool) {
	i := strings.LastIndexByte(s, ':')
	if i < 0 || strings.Contains(s[i:], "]") || strings.Contains(s[i:], "/") {
		return s, "", false
	}
	if strings.Contains(s[:i], ":") && !strings.ContainsAny(s[:i], "]/") {
		return s, "", false
	}
	return s[:i], s[i+1:], true
}

func parsePort(s string) (uint16, error) {
	n, err := strconv.ParseUint(s, 10, 16)
	if err != nil || n == 0 {
		return 0, fmt.Errorf("%q is not a port: ports run from 1 to 65535", s)
	}
	return uint16(n), nil
}

func parseAddr(s string) (netip.Addr, bool) {
	if inner, ok := strings.CutPrefix(s, "["); ok {
		if s, ok = strings.CutSuffix(inner, "]"); !ok || !strings.Contains(s, ":") {
			return netip.Addr{}, false
		}
	}
	// Rule out names first, because they are the common case and a failed parse allocates.
	if s == "" || !strings.Contains(s, ":") && (s[len(s)-1] < '0' || s[len(s)-1] > '9') {
		return netip.Addr{}, false
	}
	addr, err := netip.ParseAddr(s)
	return addr.Unmap(), err == nil && addr.Zone() == ""
}

// lookupProfile maps international names as browsers do, and allows underscores and hyphens anywhere, as real
// names have them.
var lookupProfile = sync.OnceValue(func() *idna.Profile {
	return idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))
})

func canonicalName(s string, allowStars bool) (string, error) {
	if strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf }) {
		ascii, err := lookupProfile().ToASCII(s)
		if err != nil || !utf8.ValidString(s) {
			return "", errors.New("it is not a valid international name")
		}
		s = ascii
	}
	s = strings.TrimSuffix(strings.ToLower(s), ".")
	if len(s) > 253 {
		return "", errors.New("it is longer than 253 characters")
	}
	var label string
	for label = range strings.SplitSeq(s, ".") {
		if label == "" || len(label) > 63 {
			return "", errors.New("each part between dots needs 1 to 63 characters")
		}
		for _, c := range label {
			if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' && (c != '*' || !allowStars) {
				return "", fmt.Errorf("a name can't contain %q", c)
			}
		}
	}
	if isNumber(label) {
		return "", errors.New("it ends in a number but is not an address in the usual form")
	}
	return s, nil
}

// isNumber reports whether inet_aton would take label for part of an address.
func isNumber(label string) bool {
	if hex, ok := strings.CutPrefix(label, "0x"); ok {
		return strings.Trim(hex, "0123456789abcdef") == ""
	}
	return strings.Trim(label, "0123456789") == ""
}
