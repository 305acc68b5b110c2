package dnsserve

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/miekg/dns"

	"github.com/postern/postern/internal/format/addrclass"
	"github.com/postern/postern/policy"
)

func host(i int) policy.Host {
	h, _ := policy.ParseHost(fmt.Sprintf("h%d.test", i))
	return h
}

func TestEachHostKeepsItsOwnFakeIP(t *testing.T) {
	var table FakeIPs
	if _, ok := table.Lookup(netip.IPv4Unspecified()); ok {
		t.Error("an empty table has an address")
	}
	first, _ := table.Assign(host(0), netip.MustParsePrefix("192.0.2.77/24"))
	second, _ := table.Assign(host(1), addrclass.FakeRange()) // the first range stays
	again, _ := table.Assign(host(0), addrclass.FakeRange())
	if got := fmt.Sprint(first, second, again); got != "192.0.2.2 192.0.2.3 192.0.2.2" {
		t.Errorf("assigned %s", got)
	}
	for text, want := range map[string]policy.Host{
		"192.0.2.2": host(0), "::ffff:192.0.2.3": host(1), "192.0.2.1": {}, "192.0.2.4": {}, "2001:db8::2": {},
	} {
		if got, ok := table.Lookup(netip.MustParseAddr(text)); got != want || ok != (want != policy.Host{}) {
			t.Errorf("%s belongs to %q, %v", text, got, ok)
		}
	}
}

func TestFakeIPsAreBounded(t *testing.T) {
	var table FakeIPs
	has := func(i int) bool {
		_, ok := table.Assign(host(i), addrclass.FakeRange())
		return ok
	}
	n := 0
	for n < 1<<18 && has(n) {
		n++
	}
	if n != 131_069 || !has(0) {
		t.Errorf("%d names got an address", n)
	}
}

func TestAnswerReverse(t *testing.T) {
	var table FakeIPs
	table.Assign(host(0), netip.MustParsePrefix("192.0.2.0/24"))
	for _, c := range []struct {
		name     string
		qtype    uint16
		answered bool
		want     string
	}{
		{"2.2.0.192.IN-ADDR.arpa.", dns.TypePTR, true, "h0.test."},
		{"2.2.0.192.in-addr.arpa.", dns.TypeTXT, true, ""},
		{"3.2.0.192.in-addr.arpa.", dns.TypePTR, false, ""},
		{"2.0.192.in-addr.arpa.", dns.TypePTR, false, ""},
		{"2.2.0.192", dns.TypePTR, false, ""},
	} {
		reply, got := new(dns.Msg), ""
		answered := table.AnswerReverse(dns.Question{Name: c.name, Qtype: c.qtype}, reply)
		for _, record := range reply.Answer {
			got += dns.Field(record, 1)
		}
		if answered != c.answered || got != c.want {
			t.Errorf("%s, type %d: got %v, %q", c.name, c.qtype, answered, got)
		}
	}
}
