package importer

import (
	"net/netip"
	"slices"
	"strings"
)

// Hosts reads a blocklist in the format of /etc/hosts, or with one name a line.
func Hosts(text string, o Options) (*Result, error) {
	r, blocked := &Result{}, rule{kind: deny, label: o.Name}
	for _, l := range readLines(text) {
		names := l.words
		if addr, err := netip.ParseAddr(names[0]); err == nil || names[0] == "0" {
			if len(names) == 1 {
				r.omit(l.where, l.String(), "the address has no name after it")
				continue
			}
			if names = slices.DeleteFunc(slices.Clone(names[1:]), isOwnName); len(names) > 0 && err == nil && !isSink(addr) {
				r.omit(l.where, l.String(), "it gives a name an address, and blocks nothing")
				continue
			}
		} else if len(names) > 1 {
			r.omit(l.where, l.String(), "it is neither an address with names nor one name")
			continue
		}
		for _, name := range names {
			if strings.ContainsAny(name, "*:/") || strings.HasPrefix(name, ".") {
				r.omit(l.where, name, "a hosts file has only plain names")
			} else if !isOwnName(name) {
				blocked.hosts = append(blocked.hosts, host{name, l.where})
			}
		}
	}
	r.add(blocked)
	return r, nil
}

// isSink reports whether a blocklist would use the address to block a name. 127.0.1.1 does not count, as
// Debian puts the machine's own name there.
func isSink(a netip.Addr) bool {
	return a.IsUnspecified() || a.IsLoopback() && a.String() != "127.0.1.1"
}

// isOwnName reports whether a name is one of the machine's own, which every hosts file lists.
func isOwnName(name string) bool {
	name = strings.ToLower(name)
	return strings.HasPrefix(name, "ip6-") && !strings.Contains(name, ".") || slices.Contains([]string{
		"localhost", "localhost.localdomain", "localhost4", "localhost4.localdomain4", "localhost6", "localhost6.localdomain6", "local", "broadcasthost", "0.0.0.0",
	}, name)
}
