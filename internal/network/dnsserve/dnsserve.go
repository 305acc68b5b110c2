// Package dnsserve has what postern's DNS servers share: a UDP server with a bounded
// number of goroutines, and the table of fake IPs.
package dnsserve

import (
	"net"
	"time"

	"github.com/miekg/dns"
)

// MaxAtOnce is how many queries are handled at a time. Others wait in the socket's buffer.
const MaxAtOnce = 256

// Packets answers queries on c until that is closed. size is the largest packet that is accepted.
func Packets(c net.PacketConn, size int, handle dns.HandlerFunc) error {
	// Each packet takes a slot when it is read. The server then finds it invalid, rejects it or
	// handles it, and exactly one of those frees the slot.
	taken := make(semaphore, MaxAtOnce)
	return (&dns.Server{
		PacketConn: c, UDPSize: size,
		DecorateReader: func(r dns.Reader) dns.Reader {
			packets, _ := r.(dns.PacketConnReader)
			return reader{packets, taken}
		},
		MsgInvalidFunc: func([]byte, error) { <-taken },
		MsgAcceptFunc: func(h dns.Header) dns.MsgAcceptAction {
			action := dns.DefaultMsgAcceptFunc(h)
			if action != dns.MsgAccept {
				<-taken
			}
			return action
		},
		Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			defer func() { <-taken }()
			handle(w, query)
		}),
	}).ActivateAndServe()
}

// Reply sends reply. Over UDP it truncates it to the size that the client can receive.
func Reply(w dns.ResponseWriter, query, reply *dns.Msg) {
	if w.LocalAddr().Network() == "udp" {
		size := dns.MinMsgSize
		if opt := query.IsEdns0(); opt != nil {
			size = int(opt.UDPSize())
		}
		reply.Truncate(size)
	}
	_ = w.WriteMsg(reply) // a client that has gone needs no answer
}

type semaphore chan struct{}

// acquire waits for a free slot, unless reading the packet failed.
func (p semaphore) acquire(readErr error) {
	if readErr == nil {
		p <- struct{}{}
	}
}

type reader struct {
	dns.PacketConnReader
	taken semaphore
}

func (r reader) ReadUDP(c *net.UDPConn, timeout time.Duration) ([]byte, *dns.SessionUDP, error) {
	packet, from, err := r.PacketConnReader.ReadUDP(c, timeout)
	r.taken.acquire(err)
	return packet, from, err
}

func (r reader) ReadPacketConn(c net.PacketConn, timeout time.Duration) ([]byte, net.Addr, error) {
	packet, from, err := r.PacketConnReader.ReadPacketConn(c, timeout)
	r.taken.acquire(err)
	return packet, from, err
}
