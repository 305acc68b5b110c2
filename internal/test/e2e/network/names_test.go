//go:build linux

package e2e

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/testnet"
)

func TestIPv6Upstreams(t *testing.T) {
	eachUser(t, func(w *world) {
		w.net.IPv6()
		v6, v4 := testnet.OriginAddr6.String(), testnet.OriginAddr.String()
		w.net.Name("only6.test", v6)
		w.net.Name("both.test", v6, v4)
		// One after another, these would use up all the time that a dial has.
		lost := []string{v4}
		for i := range 30 {
			lost = append(lost, fmt.Sprintf("2001:db8::1:%d", i))
		}
		w.net.Name("broken6.test", lost...)
		for name, want := range map[string]string{"only6.test": v6, "both.test": v6, "broken6.test": v4} {
			for _, prefix := range []string{"", noProxy} {
				w.inside(prefix+"curl -sS https://"+name, "--allow", name).prints("hello from " + name)
				if got := w.logged(audit.Event{Kind: audit.Result}).Address; got != net.JoinHostPort(want, "443") {
					w.Errorf("%s was reached at %s", name, got)
				}
			}
		}
		w.inside(noProxy+"curl -sS http://["+v6+"]/", "--allow", v6).says("hello")
	})
}

func TestForwardedQuestions(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("dig")
		for _, name := range []string{"db.test", "secret.wild.test", "denied.test"} {
			w.net.Record(name + `. TXT "about ` + name + `"`)
			w.net.Record("_mongodb._tcp." + name + ". SRV 0 0 27017 node.db.test.")
		}
		w.net.Record("db.test. MX 1 mail.db.test.")
		for i := range 30 {
			w.net.Record(fmt.Sprintf(`long.test. TXT "%0200d"`, i))
		}
		const rules = `allow "db" { hosts = ["db.test:27017", "long.test", "*.wild.test", "denied.test"] }
			deny "no" { hosts = ["denied.test"] }
			`
		w.policy(rules)
		w.inside("dig +short db.test TXT _mongodb._tcp.db.test SRV").prints("").says(`dns { forward = ["SRV"] }`)
		w.postern("log").says("does not forward TXT")
		w.policy(rules + `dns { forward = ["srv", "TXT"] }`)
		w.inside(`dig +short db.test MX secret.wild.test TXT _mongodb._tcp.secret.wild.test SRV _secret._tcp.db.test SRV \
			_mongodb._tcp.db.test TXT denied.test TXT _mongodb._tcp.denied.test SRV other.test TXT`).prints("")
		w.silent()

		// The case of a name could carry data too.
		w.inside("dig +short Db.tEst TXT _mongodb._tcp.db.test SRV").prints("\"about db.test\"\n0 0 27017 node.db.test.")
		w.logged(audit.Event{Kind: audit.DNS, Decision: audit.Allow, Host: "_mongodb._tcp.db.test", Rule: "allow.db"})
		w.inside("dig +short long.test TXT | wc -l").prints("30")
		if got := w.net.Questions(); !slices.Equal(got, []string{"_mongodb._tcp.db.test", "db.test", "long.test"}) {
			w.Errorf("DNS was asked about %q", got)
		}
	})
}

func TestChosenNameServers(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("dig")
		w.net.ServeDNS("203.0.113.53:5353", func(rw dns.ResponseWriter, query *dns.Msg) {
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
		w.policy(`dns {
			servers = ["203.0.113.53:5354", "203.0.113.53:5353"]
			forward = ["TXT"]
			range   = "100.100.8.0/24"
		}`)
		w.inside(noProxy+"dig +short docs.test A docs.test TXT; curl -sS https://docs.test/", "--allow", "docs.test").
			prints("100.100.8.2\n\"chosen\"\nhello from docs.test")
		if e := w.logged(audit.Event{Kind: audit.Result}); e.Address != "203.0.113.77:443" || len(w.net.Questions()) > 0 {
			w.Errorf("it was reached at %s, and the system's server was asked %q", e.Address, w.net.Questions())
		}
		r := w.inside("dig +short $(seq -f h%g.wild.test 255)", "--allow", "*.wild.test").says("100.100.8.254\n", "used up its stand-in addresses")
		r.check(strings.Count(r.stdout, "\n") == 253, "253 addresses")
	})
}

func TestAFakeIPVPN(t *testing.T) {
	eachUser(t, func(w *world) {
		w.net.Name("docs.test", "198.18.7.7")
		w.net.Name("private.test", "10.0.0.7")
		const setting = `upstream { addresses = ["198.18.0.0/15"] }`
		w.inside("curl -sS https://docs.test/", "--allow", "docs.test").fails().says("fake-IP VPN", setting)
		w.policy(setting)
		w.inside("curl -sS https://docs.test/", "--allow", "docs.test").prints("hello from docs.test")
		w.inside("curl -sS https://private.test/", "--allow", "private.test").fails().omits("VPN")
		// It admits what names resolve to, and allows nothing by itself.
		w.inside("curl -sS https://198.18.7.7/ https://other.test/").fails().omits("hello")
	})
}
