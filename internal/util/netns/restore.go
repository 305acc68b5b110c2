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
	return raiseLoopback(c)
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
	_ = c.Route.Delete(localRoute(unix.AF_INET, nil))
	_ = c.Route.Delete(localRoute(unix.AF_INET6, nil))
	_ = c.Address.Delete(selfAddress())
}
