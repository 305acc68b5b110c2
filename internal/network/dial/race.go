package dial

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/postern/postern/internal/network/connlimit"
)

// headStart is how long one address is tried before the next is tried in parallel (Happy Eyeballs, RFC 8305).
const headStart = 250 * time.Millisecond

// interleave alternates IPv4 and IPv6 addresses, so that a broken IP version costs only one
// head start however many addresses it has.
func interleave(addrs []netip.AddrPort) []netip.AddrPort {
	var turns []netip.AddrPort
	for rest := slices.Clone(addrs); len(rest) > 0; {
		i := max(0, slices.IndexFunc(rest, func(a netip.AddrPort) bool {
			return len(turns) == 0 || a.Addr().Is4() != turns[len(turns)-1].Addr().Is4()
		}))
		turns = append(turns, rest[i])
		rest = slices.Delete(rest, i, i+1)
	}
	return turns
}

// connect makes one attempt. log may be nil.
func connect(ctx context.Context, addr netip.AddrPort, log hclog.Logger) (net.Conn, error) {
	if log != nil {
		log.Debug("trying", "address", addr)
	}
	conn, err := connlimit.Dialer().DialContext(ctx, "tcp", addr.String())
	if log != nil && err != nil && ctx.Err() == nil {
		log.Debug("address failed", "address", addr, "error", err)
	}
	return conn, err
}

// race returns the first connection that succeeds. Each attempt starts when the one
// before has failed or used up its head start. log may be nil.
func race(ctx context.Context, addrs []netip.AddrPort, log hclog.Logger) (net.Conn, error) {
	if len(addrs) == 1 {
		return connect(ctx, addrs[0], log)
	}
	type attempt struct {
		conn net.Conn
		err  error
	}
	addrs = interleave(addrs)
	attempts := make(chan attempt)
	var firstErr error
	for started, failed := 0, 0; failed < len(addrs); {
		var next <-chan time.Time
		if started < len(addrs) {
			go func(addr netip.AddrPort) {
				conn, err := connect(ctx, addr, log)
				select {
				case attempts <- attempt{conn, err}:
				case <-ctx.Done():
					if err == nil {
						conn.Close()
					}
				}
			}(addrs[started])
			started++
			next = time.After(headStart)
		}
		select {
		case a := <-attempts:
			if a.err == nil {
				return a.conn, nil
			}
			if failed++; firstErr == nil {
				firstErr = a.err
			}
		case <-next:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, firstErr
}
