//go:build linux

package netns

import (
	"net"
	"slices"

	"github.com/google/nftables"
	"github.com/jsimonetti/rtnetlink/v2"
	"golang.org/x/sys/unix"
)

// RaiseLoopback brings the loopback device up, and does nothing else. Without CAP_NET_ADMIN it fails, even if that is up.
func RaiseLoopback() error {
	c, err := rtnetlink.Dial(nil)
	if err != nil {
		return err
	}
	defer c.Close()
	return c.Link.Set(&rtnetlink.LinkMessage{Index: loopbackIndex, Flags: unix.IFF_UP, Change: unix.IFF_UP})
}

// Restore undoes as much as Up and Divert have done, in a namespace that lives on. The loopback stays up.
func Restore() {
	addrs, _ := net.InterfaceAddrs()
	if !slices.ContainsFunc(addrs, func(a net.Addr) bool { return a.String() == Self.String()+"/32" }) {
		return
	}
	// Each step fails only if there is nothing for it to undo.
	if c, err := nftables.New(); err == nil {
		c.DelTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "postern"})
		_ = c.Flush()
	}
	c, err := rtnetlink.Dial(nil)
	if err != nil {
		return
	}
	defer c.Close()
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		_ = c.Route.Delete(&rtnetlink.RouteMessage{
			Family: family, Table: unix.RT_TABLE_MAIN, Protocol: unix.RTPROT_BOOT,
			Scope: unix.RT_SCOPE_HOST, Type: unix.RTN_LOCAL,
			Attributes: rtnetlink.RouteAttributes{OutIface: loopbackIndex},
		})
	}
	_ = c.Address.Delete(&rtnetlink.AddressMessage{
		Family: unix.AF_INET, PrefixLength: 32, Index: loopbackIndex,
		Attributes: &rtnetlink.AddressAttributes{Address: Self.AsSlice(), Local: Self.AsSlice()},
	})
}
