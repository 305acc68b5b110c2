package dnsfilter

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/network/dnsserve"
	"github.com/postern/postern/policy"
)

// A bench is a filter on the loopback, which allows docs.test.
type bench struct {
	*testing.T
	filter   *Filter
	udp, tcp string
	refusals chan audit.Event
}

// newBench calls record with each event first.
func newBench(t *testing.T, text string, record func(audit.Event)) *bench {
	path := filepath.Join(t.TempDir(), "policy.hcl")
	writeErr := os.WriteFile(path, []byte(text), 0o600)
	pol, err := policy.Load(policy.Config{Allow: []string{"docs.test"}, Files: []policy.File{{Layer: policy.User, Path: path}}})
	udp, udpErr := net.ListenPacket("udp", "127.0.0.1:0")
	tcp, tcpErr := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(writeErr, err, udpErr, tcpErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { udp.Close(); tcp.Close() })
	b := &bench{T: t, udp: udp.LocalAddr().String(), tcp: tcp.Addr().String(), refusals: make(chan audit.Event, 1000)}
	b.filter = &Filter{Policy: func() *policy.Policy { return pol }, Record: func(e audit.Event) (uint64, error) {
		if record(e); e.Blocked() {
			b.refusals <- e
		}
		return 1, nil
	}}
	go func() { _ = b.filter.ServePackets(udp) }()
	go func() { _ = b.filter.ServeStream(tcp) }()
	return b
}

func (b *bench) ask(network, name string, recordType uint16) int {
	b.Helper()
	address := map[string]string{"udp": b.udp, "tcp": b.tcp}[network]
	reply, _, err := (&dns.Client{Net: network, Timeout: time.Minute}).Exchange(new(dns.Msg).SetQuestion(name, recordType), address)
	if err != nil {
		b.Fatal(err)
	}
	return reply.Rcode
}

func (b *bench) dial(network, address string) net.Conn {
	conn, err := net.Dial(network, address)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { conn.Close() })
	return conn
}

func TestAPanicEndsOnlyItsQuestion(t *testing.T) {
	b := newBench(t, "", func(e audit.Event) {
		if e.Host == "always.test" || e.Host == "once.test" && e.Reason != audit.Panic {
			panic("the-secret")
		}
	})
	for _, network := range []string{"udp", "tcp"} {
		for _, name := range []string{"always.test.", "once.test."} {
			if code := b.ask(network, name, dns.TypeA); code != dns.RcodeServerFailure {
				t.Errorf("%s got %d", name, code)
			}
		}
		if e := <-b.refusals; e.Reason != audit.Panic || strings.Contains(e.Message, "the-secret") || !strings.Contains(e.Message, "limits_test.go") {
			t.Errorf("it is logged as %+v", e)
		}
		if code := b.ask(network, "docs.test.", dns.TypeA); code != dns.RcodeSuccess {
			t.Errorf("the next question got %d", code)
		}
	}
}

func TestQuestionsAtOnceAreBounded(t *testing.T) {
	var stuck atomic.Bool
	arrived, release := make(chan struct{}), make(chan struct{})
	b := newBench(t, "", func(audit.Event) {
		if stuck.Load() {
			arrived <- struct{}{}
			<-release
		}
	})
	client := b.dial("udp", b.udp)
	query, _ := new(dns.Msg).SetQuestion("docs.test.", dns.TypeA).Pack()
	answer := append([]byte{0, 0, 0x80}, query[3:]...)
	// No kind of bad packet may keep a place, or free one too many.
	for range dnsserve.MaxAtOnce + 1 {
		for _, bad := range [][]byte{query[:5], query[:15], answer, make([]byte, 12)} {
			_, _ = client.Write(bad)
		}
		b.ask("udp", "docs.test.", dns.TypeA)
	}
	stuck.Store(true)
	for range dnsserve.MaxAtOnce {
		_, _ = client.Write(query)
		<-arrived
	}
	_, _ = client.Write(query)
	select {
	case <-arrived:
		t.Fatal("one question too many is worked on")
	case <-time.After(50 * time.Millisecond):
	}
	close(release)
	<-arrived
}

func TestConnectionsAreBounded(t *testing.T) {
	b := newBench(t, "", func(audit.Event) {})
	// The server would time real ones out on a slow machine.
	for range maxStreams - 1 {
		b.filter.streams.Take(maxStreams)
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	accepted := make(chan net.Conn, 1)
	go func() {
		for {
			conn, err := streamListener{l, b.filter}.Accept()
			if err != nil {
				return
			}
			accepted <- conn
		}
	}()
	b.dial("tcp", l.Addr().String())
	last := <-accepted
	if _, err := b.dial("tcp", b.tcp).Read(make([]byte, 1)); err == nil {
		t.Error("one connection too many is open")
	}
	if e := <-b.refusals; e.Reason != audit.TooMany || !strings.Contains(e.Message, "256 connections") {
		t.Errorf("it is logged as %+v", e)
	}
	last.Close()
	b.ask("tcp", "docs.test.", dns.TypeA)
}

func TestForwardedQuestionsAreBounded(t *testing.T) {
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	go func() {
		_ = dnsserve.Packets(server, udpSize, func(w dns.ResponseWriter, q *dns.Msg) { _ = w.WriteMsg(new(dns.Msg).SetReply(q)) })
	}()
	b := newBench(t, fmt.Sprintf("dns {\nservers = [%q]\nforward = [\"TXT\"]\n}", server.LocalAddr()), func(audit.Event) {})
	for range maxForwarded - 1 {
		b.filter.forwarded.Take(maxForwarded)
	}
	for range 2 {
		if b.ask("udp", "docs.test.", dns.TypeTXT); len(b.refusals) > 0 {
			t.Fatalf("at the limit: %+v", <-b.refusals)
		}
	}
	b.filter.forwarded.Take(maxForwarded)
	if code := b.ask("udp", "docs.test.", dns.TypeTXT); code != dns.RcodeServerFailure || (<-b.refusals).Reason != audit.TooMany {
		t.Errorf("past the limit it got %d", code)
	}
	if code := b.ask("udp", "docs.test.", dns.TypeA); code != dns.RcodeSuccess {
		t.Errorf("a question that needs no server got %d", code)
	}
}
