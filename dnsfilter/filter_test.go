package dnsfilter_test

import (
	"errors"
	"net"
	"net/netip"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/dnsfilter"
	"github.com/postern/postern/policy"
)

type fixture struct {
	*testing.T
	filter    *dnsfilter.Filter
	addresses map[string]string // by network
	events    chan audit.Event
	logBroken atomic.Bool
}

func start(t *testing.T) *fixture {
	p, err := policy.Load(policy.Config{Allow: []string{".example.test"}})
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{T: t, events: make(chan audit.Event, 100)}
	f.filter = &dnsfilter.Filter{
		Policy: func() *policy.Policy { return p },
		Record: func(e audit.Event) (uint64, error) {
			if f.logBroken.Load() {
				return 0, errors.New("full")
			}
			f.events <- e
			return 1, nil
		},
	}
	udp, udpErr := net.ListenPacket("udp", "127.0.0.1:0")
	tcp, tcpErr := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(udpErr, tcpErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { udp.Close(); tcp.Close() })
	go func() { _ = f.filter.ServePackets(udp) }()
	go func() { _ = f.filter.ServeStream(tcp) }()
	f.addresses = map[string]string{"udp": udp.LocalAddr().String(), "tcp": tcp.Addr().String()}
	return f
}

func (f *fixture) ask(network, name string, qtype uint16) *dns.Msg {
	f.Helper()
	query := new(dns.Msg).SetQuestion(name, qtype).SetEdns0(1232, false)
	reply, _, err := (&dns.Client{Net: network, Timeout: time.Minute}).Exchange(query, f.addresses[network])
	if err != nil {
		f.Fatal(err)
	}
	return reply
}

func (f *fixture) address(network, name string) netip.Addr {
	f.Helper()
	return netip.MustParseAddr(dns.Field(f.ask(network, name, dns.TypeA).Answer[0], 1))
}

func TestFakeIPs(t *testing.T) {
	f := start(t)
	a, b := f.address("udp", "a.example.test."), f.address("udp", "b.example.test.")
	if again := f.address("tcp", "A.Example.TEST."); a == b || again != a || !netip.MustParsePrefix("198.18.0.0/15").Contains(a) {
		t.Errorf("got %s, %s and %s", a, b, again)
	}
	if host, _ := f.filter.Lookup(b); host.String() != "b.example.test" {
		t.Errorf("%s belongs to %q", b, host)
	}
	for _, addr := range []netip.Addr{a.Prev(), b.Next(), netip.IPv6Loopback(), {}} {
		if host, ok := f.filter.Lookup(addr); ok {
			t.Errorf("%s belongs to %s", addr, host)
		}
	}
	reverse, _ := dns.ReverseAddr(a.String())
	if got := dns.Field(f.ask("udp", reverse, dns.TypePTR).Answer[0], 1); got != "a.example.test." {
		t.Errorf("its PTR is %s", got)
	}
	for _, qtype := range []uint16{dns.TypeAAAA, dns.TypeTXT, dns.TypeHTTPS} {
		if r := f.ask("udp", "a.example.test.", qtype); r.Rcode != dns.RcodeSuccess || len(r.Answer) > 0 {
			t.Errorf("got %v", r)
		}
	}
}

func TestRefusals(t *testing.T) {
	f := start(t)
	for network := range f.addresses {
		for _, name := range []string{"other.test.", `a\.example.test.`, `a\000.example.test.`, "203.0.113.7.", "."} {
			r := f.ask(network, name, dns.TypeA)
			if r.Rcode != dns.RcodeNameError || len(r.Answer) > 0 || !strings.Contains(r.IsEdns0().String(), "EDE: 15") {
				t.Errorf("%s: got %v", name, r)
			}
			if e := <-f.events; !e.Blocked() || e.Kind != audit.DNS {
				t.Errorf("%s: logged %+v", name, e)
			}
		}
	}
}

func TestNoAnswerWithoutARecord(t *testing.T) {
	f := start(t)
	f.logBroken.Store(true)
	if r := f.ask("udp", "example.test.", dns.TypeA); r.Rcode != dns.RcodeServerFailure || len(r.Answer) > 0 {
		t.Errorf("got %v", r)
	}
}

func TestTheDebugLogShowsEachAnswer(t *testing.T) {
	p, err := policy.Load(policy.Config{Allow: []string{"example.test"}})
	if err != nil {
		t.Fatal(err)
	}
	for level, want := range map[hclog.Level]string{
		hclog.Debug: `name=example.test. type=A rcode=NOERROR address=198.18.0.2 .*decision=allow .*\n.*name=other.test. type=A rcode=NXDOMAIN .*decision=deny why=".+" took=`,
		hclog.Info:  `^$`,
	} {
		var out strings.Builder
		f := &dnsfilter.Filter{
			Policy: func() *policy.Policy { return p }, Record: func(audit.Event) (uint64, error) { return 1, nil },
			Logger: hclog.New(&hclog.LoggerOptions{Level: level, Output: &out}),
		}
		for _, name := range []string{"example.test.", "other.test."} {
			query, _ := new(dns.Msg).SetQuestion(name, dns.TypeA).Pack()
			if _, err := f.Answer(query); err != nil {
				t.Fatal(err)
			}
		}
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("at level %v it logged:\n%s", level, &out)
		}
	}
}

func TestAHeaderWithNoQuestion(t *testing.T) {
	conn, err := dns.Dial("udp", start(t).addresses["udp"])
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = conn.Write([]byte{0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0})
	if r, err := conn.ReadMsg(); err != nil || r.Rcode != dns.RcodeFormatError {
		t.Errorf("got %v, %v", r, err)
	}
}
