//go:build linux

package testnet

import (
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"testing"

	"github.com/jsimonetti/rtnetlink/v2"
	"github.com/jsimonetti/rtnetlink/v2/driver"
	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

var (
	// NearAddr is the address of the side where programs run.
	NearAddr = netip.MustParseAddr("192.0.2.1")
	// OriginAddr is what every name resolves to, unless Name says otherwise.
	// The far side answers on every other address as well.
	OriginAddr = netip.MustParseAddr("203.0.113.10")

	// OriginAddr6 is the far side's address for IPv6, once IPv6 has been called.
	OriginAddr6 = netip.MustParseAddr("2001:db8::2")

	farAddr = netip.MustParseAddr("192.0.2.2")
)

const (
	loopbackIndex = 1
	vethIndex     = 7
)

// A Net is two network namespaces, near and far, joined by a veth pair.
type Net struct {
	t         testing.TB
	near, far *namespace
	origins
	capture int
	ttl     uint32 // the TTL of DNS answers, in seconds

	adminDir string

	mu        sync.Mutex
	names     map[string][]netip.Addr
	records   []dns.RR
	packets   []string
	questions []string
	requests  []Request
}

// New makes a network that lasts as long as the test.
func New(t testing.TB) *Net {
	t.Helper()
	n := newNet(t, 0)
	n.must(n.far.do(n.startCapture))
	n.startOrigins()
	return n
}

// NewForBenchmark makes a network that records no packets, has no origins, and lets its DNS answers be
// cached.
func NewForBenchmark(t testing.TB) *Net {
	t.Helper()
	n := newNet(t, 60)
	// A benchmark opens enough connections in a minute to leave every local port in TIME_WAIT.
	n.must(n.near.do(func() error { return os.WriteFile("/proc/sys/net/ipv4/tcp_max_tw_buckets", []byte("0"), 0) }))
	return n
}

func newNet(t testing.TB, ttl uint32) *Net {
	t.Helper()
	Require(t)
	n := &Net{t: t, near: newNamespace(t), far: newNamespace(t), names: map[string][]netip.Addr{}, ttl: ttl}
	n.must(n.near.do(func() error {
		return configure(NearAddr, rtnetlink.RouteMessage{
			Type:       unix.RTN_UNICAST,
			Attributes: rtnetlink.RouteAttributes{Gateway: farAddr.AsSlice()},
		}, n.far)
	}))
	n.must(n.far.do(func() error {
		return configure(farAddr, rtnetlink.RouteMessage{
			Type: unix.RTN_LOCAL, Scope: unix.RT_SCOPE_HOST,
			Attributes: rtnetlink.RouteAttributes{OutIface: loopbackIndex},
		}, nil)
	}))
	n.ServeDNS(":53", n.answer)
	n.makeRoot()
	return n
}

func (n *Net) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatalf("testnet: %v", err)
	}
}

// configure brings up the interfaces of the calling thread's namespace. If peer is not nil, it first makes
// the veth pair.
func configure(addr netip.Addr, defaultRoute rtnetlink.RouteMessage, peer *namespace) error {
	c, err := rtnetlink.Dial(nil)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := noLinkLocal(); err != nil {
		return err
	}
	if peer != nil {
		other := &rtnetlink.LinkMessage{Index: vethIndex, Attributes: &rtnetlink.LinkAttributes{
			Name: "far", NetNS: rtnetlink.NetNSForFD(uint32(peer.fd)),
		}}
		err = c.Link.New(&rtnetlink.LinkMessage{Index: vethIndex, Attributes: &rtnetlink.LinkAttributes{
			Name: "near", Info: &rtnetlink.LinkInfo{Kind: "veth", Data: &driver.Veth{PeerInfo: other}},
		}})
	}
	defaultRoute.Family, defaultRoute.Table, defaultRoute.Protocol = unix.AF_INET, unix.RT_TABLE_MAIN, unix.RTPROT_BOOT
	return errors.Join(err,
		c.Link.Set(&rtnetlink.LinkMessage{Index: loopbackIndex, Flags: unix.IFF_UP, Change: unix.IFF_UP}),
		c.Link.Set(&rtnetlink.LinkMessage{Index: vethIndex, Flags: unix.IFF_UP, Change: unix.IFF_UP}),
		c.Address.New(&rtnetlink.AddressMessage{
			Family: unix.AF_INET, PrefixLength: 24, Index: vethIndex,
			Attributes: &rtnetlink.AddressAttributes{Address: addr.AsSlice(), Local: addr.AsSlice()},
		}),
		c.Route.Add(&defaultRoute),
	)
}

// noLinkLocal keeps the kernel from adding a link-local address a second or two after the interface is up.
// Chromium drops its requests when the addresses change.
func noLinkLocal() error {
	const none = "1"
	err := os.WriteFile("/proc/sys/net/ipv6/conf/all/addr_gen_mode", []byte(none), 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // the kernel has no IPv6
	}
	return err
}

// IPv6 gives both sides an address in 2001:db8::/64. A packet to any other
// address there is lost, as on a network whose IPv6 is broken.
func (n *Net) IPv6() {
	n.t.Helper()
	for ns, addr := range map[*namespace]netip.Addr{n.near: OriginAddr6.Prev(), n.far: OriginAddr6} {
		n.must(ns.do(func() error {
			c, err := rtnetlink.Dial(nil)
			if err != nil {
				return err
			}
			defer c.Close()
			return c.Address.New(&rtnetlink.AddressMessage{
				Family: unix.AF_INET6, PrefixLength: 64, Index: vethIndex, Flags: unix.IFA_F_NODAD,
				Attributes: &rtnetlink.AddressAttributes{Address: addr.AsSlice(), Flags: unix.IFA_F_NODAD},
			})
		}))
	}
}

// DialNear connects from the near side, as a browser on the programs' host would.
func (n *Net) DialNear(address string) (conn net.Conn, err error) {
	err = n.near.do(func() error {
		conn, err = net.Dial("tcp", address)
		return err
	})
	return conn, err
}

// Start starts cmd on the near side.
func (n *Net) Start(cmd *exec.Cmd) error { return n.near.do(cmd.Start) }

// Listen opens a TCP listener on the far side.
func (n *Net) Listen(address string) net.Listener { return n.listen(n.far, "tcp", address) }

// ListenNear opens a listener on the near side, as a service on the programs' host would.
func (n *Net) ListenNear(network, address string) net.Listener {
	return n.listen(n.near, network, address)
}

func (n *Net) listen(ns *namespace, network, address string) (l net.Listener) {
	n.t.Helper()
	n.must(ns.do(func() (err error) {
		l, err = net.Listen(network, address)
		return err
	}))
	n.t.Cleanup(func() { l.Close() })
	return l
}

// A namespace is an OS thread in a network namespace of its own. It runs the functions that do gives it.
type namespace struct {
	fd   int
	work chan func()
}

func newNamespace(t testing.TB) *namespace {
	t.Helper()
	ns := &namespace{work: make(chan func())}
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		for f := range ns.work {
			f()
		}
	}()
	t.Cleanup(func() { close(ns.work) })
	if err := ns.do(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			ns.fd, err = unix.Open("/proc/thread-self/ns/net", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		}
		return err
	}); err != nil {
		t.Fatalf("testnet: %v", err)
	}
	t.Cleanup(func() { unix.Close(ns.fd) })
	return ns
}

func (ns *namespace) do(f func() error) error {
	result := make(chan error)
	ns.work <- func() { result <- f() }
	return <-result
}
