package proxy

import (
	"net"
	"net/http"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy/internal/sniff"
)

// A retiring connection may be idle for retireGrace, as an answer may still be
// in a buffer, or for firstGrace if its first request is yet to come.
const retireGrace, firstGrace = time.Second, 10 * time.Second

// received unwraps a gateway's connection, so that a Unix one can still be spliced.
func received(conn net.Conn) *sniff.Conn {
	g, ok := conn.(*clientconn.Conn)
	if !ok {
		return &sniff.Conn{Conn: conn}
	}
	client := &sniff.Conn{Conn: g.Conn, Pending: g.Pending, Guest: g}
	g.Pending = nil
	return client
}

// admitRequest holds a request of a gateway's client to its identity, its rate
// and its share, and answers it if it fails one. Otherwise end must follow it.
func (p *Proxy) admitRequest(w http.ResponseWriter, r *http.Request, s *session) (end func(), admitted bool) {
	g, proof := s.client.Guest, r.Header
	if s.call != nil {
		proof = nil
	}
	err := g.Confirm(r.Context(), proof)
	delete(r.Header, "Proxy-Authorization")
	reason, wait := audit.Unidentified, time.Duration(0)
	if isCall := r.Method == http.MethodConnect && s.call == nil && r.ProtoMajor == 1; err == nil && !isCall {
		reason = audit.Rate
		wait, err = g.Count()
	}
	if end = func() {}; err == nil && r.ProtoMajor == 2 {
		reason = audit.TooMany
		end, err = g.OpenStream()
	}
	if err == nil {
		if g.Retiring.Err() != nil && r.Header["Upgrade"] == nil {
			w.Header().Set("Connection", "close") // in HTTP/2, this becomes GOAWAY
		}
		return end, true
	}
	f := p.refuse(denied(eventFor(r, s), reason, err.Error()), s.client)
	f.retryAfter = wait
	f.write(w, r)
	return nil, false
}

// admitCall counts a call of a gateway's client, unless its requests will be counted.
func (p *Proxy) admitCall(c *call) *failure {
	g := c.client.Guest
	if g == nil {
		return nil
	}
	d := p.decideConnection(p.config.Policy(), c.target)
	if d.Verdict != policy.Deny && !d.RawTCP && (d.Inspect || c.target.Port == httpPort && !c.target.Host.Addr().IsValid()) {
		return nil
	}
	wait, err := g.Count()
	if err == nil {
		return nil
	}
	e := audit.Event{Kind: audit.Connect, Door: c.door, Host: c.target.Host.String(), Port: c.target.Port}
	f := p.refuse(denied(e, audit.Rate, err.Error()), c.client)
	f.retryAfter = wait
	return &f
}

// note follows the state of a session with a gateway's client.
func (s *session) note(state http.ConnState) {
	s.busy.Store(state == http.StateActive)
	if s.changes.Add(1); s.client.Guest.Retiring.Err() != nil {
		s.retire()
	}
}

// retire closes the session's connection if it is idle, and stays so.
func (s *session) retire() {
	grace := retireGrace
	if !s.used.Load() {
		grace = firstGrace
	}
	if seen := s.changes.Load(); !s.busy.Load() {
		time.AfterFunc(grace, func() {
			if s.changes.Load() == seen && !s.hijacked.Load() {
				s.client.Close()
			}
		})
	}
}
