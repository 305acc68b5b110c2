package dial

import (
	"fmt"
	"net/netip"
	"testing"
)

func TestVersionsTakeTurns(t *testing.T) {
	var addrs []netip.AddrPort
	for _, text := range []string{"[2001:db8::1]:1", "[2001:db8::2]:1", "[2001:db8::3]:1", "[2001:db8::4]:1", "192.0.2.1:1", "192.0.2.2:1"} {
		addrs = append(addrs, netip.MustParseAddrPort(text))
	}
	const want = "[[2001:db8::1]:1 192.0.2.1:1 [2001:db8::2]:1 192.0.2.2:1 [2001:db8::3]:1 [2001:db8::4]:1]"
	if got := fmt.Sprint(interleave(addrs)); got != want {
		t.Errorf("got %s", got)
	}
}
