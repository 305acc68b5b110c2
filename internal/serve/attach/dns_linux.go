package attach

import (
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"

	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/internal/network/dnsserve"
	"github.com/postern/postern/policy"
)

const (
	// maxAsking is how many queries are sent to the server at a time, since each takes a connection.
	maxAsking = 8
	// maxWaiting is how many queries may be in progress or queued. One more gets SERVFAIL.
	maxWaiting = 1024
	dnsIdle    = 10 * time.Second
)

// A resolver asks the server whether each name is allowed, but assigns the fake IPs itself.
// After a restart, the server would give an address that a client has cached to another name.
type resolver struct {
	ask       func(query []byte) ([]byte, error)
	asking    chan struct{}
	waiting   connlimit.Quota
	fakeRange netip.Prefix
	fakeIPs   dnsserve.FakeIPs
}

func newResolver(ask func([]byte) ([]byte, error), fakeRange netip.Prefix) *resolver {
	return &resolver{ask: ask, asking: make(chan struct{}, maxAsking), fakeRange: fakeRange}
}

func (r *resolver) servePackets(c net.PacketConn) error {
	return (&dns.Server{PacketConn: c, UDPSize: dns.DefaultMsgSize, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		dnsserve.Reply(w, query, r.answer(query))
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
	if !r.waiting.Take(maxWaiting) {
		return nil, errors.New("too many questions are waiting")
	}
	defer r.waiting.Give()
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
