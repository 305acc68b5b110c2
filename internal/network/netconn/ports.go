package netconn

import (
	"net"
	"slices"
)

// Ports holds the listeners of a set of ports that changes with the policy. K is a
// port number, or a value that includes one.
type Ports[K comparable] map[K][]net.Listener

// Update closes the ports that are no longer wanted, and then calls open for each
// wanted port that p lacks, in order. If open returns nil, the next Update tries
// that port again.
func (p Ports[K]) Update(wanted []K, open func(K) []net.Listener) {
	for port, listeners := range p {
		if !slices.Contains(wanted, port) {
			for _, l := range listeners {
				l.Close()
			}
			delete(p, port)
		}
	}
	for _, port := range wanted {
		if p[port] == nil {
			p[port] = open(port)
		}
	}
}
