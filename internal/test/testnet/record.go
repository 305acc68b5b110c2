//go:build linux

package testnet

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

func (n *Net) startCapture() (err error) {
	all := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	if n.capture, err = unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0); err != nil {
		return err
	}
	n.t.Cleanup(func() { unix.Close(n.capture) })
	return unix.Bind(n.capture, &unix.SockaddrLinklayer{Protocol: all, Ifindex: vethIndex})
}

// Packets describes the IP packets that have reached the far side, such as
// "tcp 203.0.113.10:443". Only the kernel's own neighbour discovery is left
// out. After a bulk transfer the list may be incomplete, but never empty.
func (n *Net) Packets() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	buf := make([]byte, 128)
	for {
		size, from, err := unix.Recvfrom(n.capture, buf, 0)
		if err != nil {
			return slices.Clone(n.packets)
		}
		if link, ok := from.(*unix.SockaddrLinklayer); ok && link.Pkttype != unix.PACKET_OUTGOING {
			if text := describePacket(buf[:size]); text != "" {
				n.packets = append(n.packets, text)
			}
		}
	}
}

func describePacket(b []byte) string {
	switch b[0] >> 4 {
	case 4:
		to, payload := netip.AddrFrom4([4]byte(b[16:20])), b[b[0]&15*4:]
		if name := map[byte]string{unix.IPPROTO_TCP: "tcp", unix.IPPROTO_UDP: "udp"}[b[9]]; name != "" {
			return fmt.Sprintf("%s %s:%d", name, to, binary.BigEndian.Uint16(payload[2:]))
		}
		return fmt.Sprintf("protocol %d %s", b[9], to)
	case 6:
		if to := netip.AddrFrom16([16]byte(b[24:40])); !to.IsLinkLocalMulticast() {
			return "ipv6 " + to.String()
		}
	}
	return ""
}

// Name makes a name resolve to the addresses, or to NXDOMAIN if there are none. Names that start with "slow."
// are answered after 100 ms.
func (n *Net) Name(name string, addrs ...string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.names[name] = nil
	for _, addr := range addrs {
		n.names[name] = append(n.names[name], netip.MustParseAddr(addr))
	}
}

// Record adds a DNS record of a type other than A or AAAA, written as in a zone file.
func (n *Net) Record(text string) {
	n.t.Helper()
	record, err := dns.NewRR(text)
	n.must(err)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.records = append(n.records, record)
}

// ServeDNS starts a name server on the far side, at an address and port.
func (n *Net) ServeDNS(address string, handler dns.HandlerFunc) {
	var conn *net.UDPConn
	n.must(n.far.do(func() error {
		at, err := net.ResolveUDPAddr("udp4", address)
		if err == nil {
			conn, err = net.ListenUDP("udp4", at)
		}
		return err
	}))
	n.must(conn.SetReadBuffer(4 << 20)) // hundreds of look-ups may come while a busy machine keeps the server waiting
	n.t.Cleanup(func() { conn.Close() })
	l := n.Listen(address)
	go func() { _ = (&dns.Server{PacketConn: conn, Handler: handler}).ActivateAndServe() }()
	go func() { _ = (&dns.Server{Listener: l, Handler: handler}).ActivateAndServe() }()
}

// Questions returns the names that DNS was asked about, sorted, each once.
func (n *Net) Questions() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(n.questions)))
}

func (n *Net) answer(w dns.ResponseWriter, query *dns.Msg) {
	if len(query.Question) > 0 && strings.HasPrefix(query.Question[0].Name, "slow.") {
		time.Sleep(100 * time.Millisecond)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	for _, q := range query.Question {
		name := strings.TrimSuffix(q.Name, ".")
		n.questions = append(n.questions, name)
		addrs, listed := n.names[name]
		if !listed {
			addrs = []netip.Addr{OriginAddr}
		} else if addrs == nil {
			reply.Rcode = dns.RcodeNameError
		}
		for _, record := range n.records {
			if h := record.Header(); h.Name == q.Name && h.Rrtype == q.Qtype {
				reply.Answer = append(reply.Answer, record)
			}
		}
		header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: n.ttl}
		for _, addr := range addrs {
			if q.Qtype == dns.TypeA && addr.Is4() {
				reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: addr.AsSlice()})
			} else if q.Qtype == dns.TypeAAAA && addr.Is6() {
				reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header, AAAA: addr.AsSlice()})
			}
		}
	}
	if w.LocalAddr().Network() == "udp" {
		reply.Truncate(1232)
	}
	_ = w.WriteMsg(reply)
}
