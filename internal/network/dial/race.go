package dial

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/postern/postern/internal/network/connlimit"
)

// headStart is how long an address has before the next is tried beside it (RFC 8305).
const headStart = 250 * time.Millisecond

// interleave has the IP versions take turns, so that a broken one costs one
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

// race returns the first connection made. Each address starts when the one
// before has failed or used up its head start.
func race(ctx context.Context, addrs []netip.AddrPort) (net.Conn, error) {
	dialer := connlimit.Dialer()
	if len(addrs) == 1 {
		return dialer.DialContext(ctx, "tcp", addrs[0].String())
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
				conn, err := dialer.DialContext(ctx, "tcp", addr.String())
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
