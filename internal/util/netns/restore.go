//go:build linux

package netns

import (
	"net"
	"slices"

	"github.com/google/nftables"
	"github.com/jsimonetti/rtnetlink/v2"
	"golang.org/x/sys/unix"
)

// RaiseLoopback only brings the loopback device up. It fails without CAP_NET_ADMIN even if the
// device is already up, so it also tests for that capability.
func RaiseLoopback() error {
	c, err := rtnetlink.Dial(nil)
	if err != nil {
		return err
	}
	defer c.Close()
	return c.Link.Set(&rtnetlink.LinkMessage{Index: loopbackIndex, Flags: unix.IFF_UP, Change: unix.IFF_UP})
}

// Restore undoes Up and CatchAll in a namespace that outlives this process. The loopback stays up.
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
