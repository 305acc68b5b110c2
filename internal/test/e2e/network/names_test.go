//go:build linux

package network

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

func TestIPv6Upstreams(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Net.IPv6()
		v6, v4 := testnet.OriginAddr6.String(), testnet.OriginAddr.String()
		w.Net.Name("only6.test", v6)
		w.Net.Name("both.test", v6, v4)
		// One after another, these would use up all the time that a dial has.
		lost := []string{v4}
		for i := range 30 {
			lost = append(lost, fmt.Sprintf("2001:db8::1:%d", i))
		}
		w.Net.Name("broken6.test", lost...)
		for name, want := range map[string]string{"only6.test": v6, "both.test": v6, "broken6.test": v4} {
			for _, prefix := range []string{"", e2e.NoProxy} {
				w.Inside(prefix+"curl -sS https://"+name, "--allow", name).Prints("hello from " + name)
				if got := w.WantLogged(audit.Event{Kind: audit.Result}).Address; got != net.JoinHostPort(want, "443") {
					w.Errorf("%s was reached at %s", name, got)
				}
			}
		}
		w.Inside(e2e.NoProxy+"curl -sS http://["+v6+"]/", "--allow", v6).Says("hello")
	})
}

func TestForwardedQuestions(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("dig")
		for _, name := range []string{"db.test", "secret.wild.test", "denied.test"} {
			w.Net.Record(name + `. TXT "about ` + name + `"`)
			w.Net.Record("_mongodb._tcp." + name + ". SRV 0 0 27017 node.db.test.")
		}
		w.Net.Record("db.test. MX 1 mail.db.test.")
		for i := range 30 {
			w.Net.Record(fmt.Sprintf(`long.test. TXT "%0200d"`, i))
		}
		const rules = `allow "db" { hosts = ["db.test:27017", "long.test", "*.wild.test", "denied.test"] }
			deny "no" { hosts = ["denied.test"] }
			`
		w.Policy(rules)
		w.Inside("dig +short db.test TXT _mongodb._tcp.db.test SRV").Prints("").Says(`dns { forward = ["SRV"] }`)
		w.Postern("log").Says("does not forward TXT")
		w.Policy(rules + `dns { forward = ["srv", "TXT"] }`)
		w.Inside(`dig +short db.test MX secret.wild.test TXT _mongodb._tcp.secret.wild.test SRV _secret._tcp.db.test SRV \
			_mongodb._tcp.db.test TXT denied.test TXT _mongodb._tcp.denied.test SRV other.test TXT`).Prints("")
		w.WantNoPackets()

		// The case of a name could carry data too.
		w.Inside("dig +short Db.tEst TXT _mongodb._tcp.db.test SRV").Prints("\"about db.test\"\n0 0 27017 node.db.test.")
		w.WantLogged(audit.Event{Kind: audit.DNS, Decision: audit.Allow, Host: "_mongodb._tcp.db.test", Rule: "allow.db"})
		w.Inside("dig +short long.test TXT | wc -l").Prints("30")
		if got := w.Net.Questions(); !slices.Equal(got, []string{"_mongodb._tcp.db.test", "db.test", "long.test"}) {
			w.Errorf("DNS was asked about %q", got)
		}
	})
}

func TestChosenNameServers(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("dig")
		w.Net.ServeDNS("203.0.113.53:5353", func(rw dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetReply(query)
			reply.RecursionAvailable = true
			q := query.Question[0]
			if data, ok := map[uint16]string{dns.TypeA: " A 203.0.113.77", dns.TypeTXT: " TXT chosen"}[q.Qtype]; ok {
				record, _ := dns.NewRR(q.Name + data)
				reply.Answer = []dns.RR{record}
			}
			_ = rw.WriteMsg(reply)
		})
		// Nothing answers at the first.
		w.Policy(`dns {
			servers = ["203.0.113.53:5354", "203.0.113.53:5353"]
			forward = ["TXT"]
			range   = "100.100.8.0/24"
		}`)
		w.Inside(e2e.NoProxy+"dig +short docs.test A docs.test TXT; curl -sS https://docs.test/", "--allow", "docs.test").
			Prints("100.100.8.2\n\"chosen\"\nhello from docs.test")
		if e := w.WantLogged(audit.Event{Kind: audit.Result}); e.Address != "203.0.113.77:443" || len(w.Net.Questions()) > 0 {
			w.Errorf("it was reached at %s, and the system's server was asked %q", e.Address, w.Net.Questions())
		}
		r := w.Inside("dig +short $(seq -f h%g.wild.test 255)", "--allow", "*.wild.test").Says("100.100.8.254\n", "used up its fake IP addresses")
		r.Check(strings.Count(r.Stdout, "\n") == 253, "253 addresses")
	})
}

func TestAFakeIPVPN(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Net.Name("docs.test", "198.18.7.7")
		w.Net.Name("private.test", "10.0.0.7")
		const setting = `upstream { addresses = ["198.18.0.0/15"] }`
		w.Inside("curl -sS https://docs.test/", "--allow", "docs.test").Fails().Says("fake-IP VPN", setting)
		w.Policy(setting)
		w.Inside("curl -sS https://docs.test/", "--allow", "docs.test").Prints("hello from docs.test")
		w.Inside("curl -sS https://private.test/", "--allow", "private.test").Fails().Omits("VPN")
		// It admits what names resolve to, and allows nothing by itself.
		w.Inside("curl -sS https://198.18.7.7/ https://other.test/").Fails().Omits("hello")
	})
}
