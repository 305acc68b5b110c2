package attach

import (
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"

	"github.com/postern/postern/internal/network/dnsserve"
	"github.com/postern/postern/policy"
)

const (
	// maxAsking bounds the questions that are with the server at once, since each is a connection.
	maxAsking = 8
	// maxWaiting bounds those that wait for a turn. One more gets SERVFAIL.
	maxWaiting = 1024
	dnsIdle    = 10 * time.Second
)

// A resolver has the server decide on each name, and gives out the stand-ins
// itself: a server that starts again would give the same address to another name.
type resolver struct {
	ask             func(query []byte) ([]byte, error)
	asking, waiting chan struct{}
	fakeRange       netip.Prefix
	fakeIPs         dnsserve.FakeIPs
}

func newResolver(ask func([]byte) ([]byte, error), fakeRange netip.Prefix) *resolver {
	return &resolver{ask: ask, asking: make(chan struct{}, maxAsking), waiting: make(chan struct{}, maxWaiting), fakeRange: fakeRange}
}

func (r *resolver) servePackets(c net.PacketConn) error {
	return (&dns.Server{PacketConn: c, UDPSize: dns.DefaultMsgSize, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		size := dns.MinMsgSize
		if opt := query.IsEdns0(); opt != nil {
			size = int(opt.UDPSize())
		}
		reply := r.answer(query)
		reply.Truncate(size)
		_ = w.WriteMsg(reply) // a client that has gone needs no answer
	})}).ActivateAndServe()
}

func (r *resolver) serveStream(client stream) {
	for conn := (&dns.Conn{Conn: client}); ; {
		_ = client.SetDeadline(time.Now().Add(dnsIdle + answerTimeout))
		if query, err := conn.ReadMsg(); err != nil || conn.WriteMsg(r.answer(query)) != nil {
			return
		}
	}
}

func (r *resolver) answer(query *dns.Msg) *dns.Msg {
	own := new(dns.Msg).SetReply(query)
	if own.RecursionAvailable = true; len(query.Question) != 1 {
		own.Rcode = dns.RcodeFormatError
		return own
	}
	q := query.Question[0]
	if r.fakeIPs.AnswerReverse(q, own) {
		return own
	}
	own.Rcode = dns.RcodeServerFailure
	reply, err := r.forward(query)
	if err != nil {
		return own
	}
	for _, record := range reply.Answer {
		if a, ok := record.(*dns.A); ok && !a.A.IsLoopback() {
			host, err := policy.ParseHost(q.Name)
			if err != nil {
				return own
			}
			addr, ok := r.fakeIPs.Assign(host, r.fakeRange)
			if !ok {
				return own
			}
			a.A = addr.AsSlice()
		}
	}
	return reply
}

func (r *resolver) forward(query *dns.Msg) (*dns.Msg, error) {
	select {
	case r.waiting <- struct{}{}:
		defer func() { <-r.waiting }()
	default:
		return nil, errors.New("too many questions are waiting")
	}
	r.asking <- struct{}{}
	defer func() { <-r.asking }()
	message, err := query.Pack()
	if err == nil {
		message, err = r.ask(message)
	}
	if err != nil {
		return nil, err
	}
	reply := new(dns.Msg)
	return reply, reply.Unpack(message)
}
