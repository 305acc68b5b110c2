// Package dnsserve answers DNS over UDP with a bounded number of goroutines.
package dnsserve

import (
	"net"
	"time"

	"github.com/miekg/dns"
)

// MaxAtOnce is how many questions are worked on at once. Others wait in the socket.
const MaxAtOnce = 256

// Packets answers on c until that is closed. size is the largest packet that is taken.
func Packets(c net.PacketConn, size int, handle dns.HandlerFunc) error {
	// The server ends each packet in just one of the three ways that give its place back.
	taken := make(places, MaxAtOnce)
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

type places chan struct{}

// takeFor waits for a place, if a packet was read.
func (p places) takeFor(readErr error) {
	if readErr == nil {
		p <- struct{}{}
	}
}

type reader struct {
	dns.PacketConnReader
	taken places
}

func (r reader) ReadUDP(c *net.UDPConn, timeout time.Duration) ([]byte, *dns.SessionUDP, error) {
	packet, from, err := r.PacketConnReader.ReadUDP(c, timeout)
	r.taken.takeFor(err)
	return packet, from, err
}

func (r reader) ReadPacketConn(c net.PacketConn, timeout time.Duration) ([]byte, net.Addr, error) {
	packet, from, err := r.PacketConnReader.ReadPacketConn(c, timeout)
	r.taken.takeFor(err)
	return packet, from, err
}
