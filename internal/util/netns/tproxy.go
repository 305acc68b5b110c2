//go:build linux

package netns

import (
	"encoding/binary"
	"io"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Divert delivers every TCP connection that is not to this namespace's own
// addresses to the Transparent listener at to. Closing the result waits for the
// kernel's clean-up, so it is best left to the end of the process.
func Divert(to ...netip.AddrPort) (io.Closer, error) {
	c, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return nil, err
	}
	table := c.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "postern"})
	chain := c.AddChain(&nftables.Chain{
		Table: table, Name: "catch-all", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityMangle,
	})
	for _, listener := range to {
		c.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: divertRule(listener)})
	}
	return closer{c}, c.Flush()
}

type closer struct{ *nftables.Conn }

func (c closer) Close() error { return c.CloseLasting() }

func divertRule(to netip.AddrPort) []expr.Any {
	// Replies go to the namespace's own addresses, so they pass untouched.
	family, destination, own := byte(unix.NFPROTO_IPV4), uint32(16), [][]byte{{127}, Self.AsSlice()}
	if to.Addr().Is6() {
		family, destination, own = unix.NFPROTO_IPV6, 24, [][]byte{netip.IPv6Loopback().AsSlice()}
	}
	rule := []expr.Any{
		&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{family}},
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{unix.IPPROTO_TCP}},
	}
	for _, prefix := range own {
		rule = append(rule,
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: destination, Len: uint32(len(prefix))},
			&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: prefix},
		)
	}
	return append(rule,
		&expr.Immediate{Register: 1, Data: to.Addr().AsSlice()},
		&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, to.Port())},
		&expr.TProxy{Family: family, RegAddr: 1, RegPort: 2},
	)
}
