package attach

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/miekg/dns"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/dnsfilter"
	"github.com/postern/postern/policy"
)

// resolverFor has a real filter behind it, which allows the names under good.test.
func resolverFor(t testing.TB) *resolver {
	pol, err := policy.Load(policy.Config{Allow: []string{"*.good.test"}})
	if err != nil {
		t.Fatal(err)
	}
	f := &dnsfilter.Filter{Policy: func() *policy.Policy { return pol }, Record: func(audit.Event) (uint64, error) { return 0, nil }}
	return newResolver(f.Answer, netip.MustParsePrefix("100.100.0.0/24"))
}

func TestFakeIPsRunOutAndAreNeverReused(t *testing.T) {
	r := resolverFor(t)
	ask := func(i int) *dns.Msg {
		return r.answer(new(dns.Msg).SetQuestion(fmt.Sprintf("N%d.good.test.", i), dns.TypeA))
	}
	for i := range 253 {
		ask(i)
	}
	if reply := ask(253); reply.Rcode != dns.RcodeServerFailure || reply.Answer != nil {
		t.Errorf("one too many got %v", reply)
	}
	if a, ok := ask(252).Answer[0].(*dns.A); !ok || a.A.String() != "100.100.0.254" {
		t.Errorf("the last got %v", a)
	}
	if h, _ := r.fakeIPs.Lookup(netip.MustParseAddr("100.100.0.2")); h.String() != "n0.good.test" {
		t.Errorf("the first belongs to %v", h)
	}
}

func FuzzAnswer(f *testing.F) {
	for _, name := range []string{"a.good.test.", "A.Good.Test.", `a\.good.test.`, "bad.test.", "localhost.", "2.0.100.100.in-addr.arpa."} {
		message, _ := new(dns.Msg).SetQuestion(name, dns.TypeA).Pack()
		f.Add(message)
		f.Add(message[:12])
	}
	r := resolverFor(f)
	f.Fuzz(func(t *testing.T, message []byte) {
		_, _ = r.ask(message) // a server gets whatever a client cares to send
		var query dns.Msg
		if query.Unpack(message) != nil {
			return
		}
		for _, record := range r.answer(&query).Answer {
			if a, ok := record.(*dns.A); ok && !a.A.IsLoopback() {
				addr, _ := netip.AddrFromSlice(a.A)
				asked, _ := policy.ParseHost(query.Question[0].Name)
				if h, _ := r.fakeIPs.Lookup(addr); h != asked || !dns.IsSubDomain("good.test.", h.String()+".") {
					t.Errorf("%v got %v, which belongs to %v", query.Question, addr, h)
				}
			}
		}
	})
}
