package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/origin"
)

// otherProtocol names the protocol, other than HTTP, that a port is known for, or is empty.
func otherProtocol(port uint16) string {
	return map[uint16]string{
		22: "SSH",
		25: "SMTP", 465: "SMTP", 587: "SMTP",
		143: "IMAP", 993: "IMAP",
		389: "LDAP", 636: "LDAP",
		1433: "SQL Server",
		1521: "Oracle",
		1883: "MQTT", 8883: "MQTT",
		3306: "MySQL",
		4222: "NATS",
		5432: "PostgreSQL", 6432: "PostgreSQL",
		5671: "AMQP", 5672: "AMQP",
		6379: "Redis", 6380: "Redis",
		9042:  "Cassandra",
		9092:  "Kafka",
		11211: "memcached",
		27017: "MongoDB",
	}[port]
}

// needsHTTP reports whether the rule causes connections to be inspected, so that they can carry only HTTP.
func (r *Rule) needsHTTP() bool {
	return r.credential != nil && r.credential.Database == nil || r.conditional() || r.inspect || r.redirects || r.rate.Requests > 0
}

// faultyGrants finds the grants that no client can use, and the credentials that go to hosts which anyone can
// own. Check reports them, but they load, so that a stored policy keeps working.
func (p *Policy) faultyGrants() (faults []Problem) {
	for _, r := range p.grants {
		// A preset's hosts come from the user's tool settings.
		if !r.needsHTTP() && r.credential == nil || origin.Preset.Is(r.position.File) {
			continue
		}
		for _, text := range r.written {
			if fault := r.faultAt(text); fault != "" {
				faults = append(faults, Problem{Position: r.position, Message: r.id + " " + fault})
			}
		}
	}
	return faults
}

func (r *Rule) faultAt(text string) string {
	e, err := parseEntry(text, webPorts)
	if err != nil {
		return ""
	}
	if domain := r.sharedDomain(e, tenantDomains); domain != "" && r.credential != nil {
		return fmt.Sprintf("would send the secret to hosts that anyone can own, below %s; name the service's own hosts", domain)
	}
	if e.ports <= 0 || !r.needsHTTP() {
		return ""
	}
	protocol := otherProtocol(uint16(e.ports))
	if scheme, _, isURL := strings.Cut(text, "://"); isURL && schemePort(scheme) != 0 {
		protocol = ""
	} else if isURL {
		protocol = scheme
	}
	switch block := map[string]DatabaseProtocol{"PostgreSQL": Postgres, "MySQL": MySQL, "Redis": Redis}[protocol]; {
	case block != "" && r.credential != nil:
		return fmt.Sprintf(`works only for HTTP, and %.100q is for %s; add a %s block, or if it does serve HTTP, begin it with "https://"`, text, protocol, block)
	case protocol != "":
		return fmt.Sprintf(`works only for HTTP, and %.100q is for %.32s; allow it in a rule with only hosts, or if it does serve HTTP, begin it with "https://"`, text, protocol)
	case e.ports == 80 && r.credential != nil && !r.credential.insecure && len(r.written) == 1:
		return "is never sent, since port 80 has no TLS; use https, or set insecure = true"
	}
	return ""
}

// saysHTTPAt reports whether the rule has an entry for a port that begins with https:// or http://.
func (r *Rule) saysHTTPAt(port uint16) bool {
	return slices.ContainsFunc(r.written, func(text string) bool {
		scheme, _, isURL := strings.Cut(text, "://")
		e, err := parseEntry(text, webPorts)
		return err == nil && isURL && schemePort(scheme) != 0 && int(e.ports) == int(port)
	})
}

// Diagnose is Explain for advice to the user. It also refuses a connection that would be inspected at a port
// whose clients don't speak HTTP, such as a database's.
func (p *Policy) Diagnose(q Request) Decision {
	t, d := q.Target, p.Explain(q)
	protocol := otherProtocol(t.Port)
	if q.Method != "" || protocol == "" || !d.Inspect || d.Verdict != Allow {
		return d
	}
	cause := first(slices.Concat(p.grants, p.denies, p.asks), func(r *Rule) bool { return r.names(t) && r.needsHTTP() })
	if cause == nil || cause.saysHTTPAt(t.Port) {
		return d
	}
	return Decision{
		Verdict: Deny, Reason: WrongProtocol, Rule: cause, Inspect: true,
		Message: fmt.Sprintf("%s at %s has it inspected, so it carries only HTTP, and a client of %s can't use it", cause.id, cause.position, protocol),
	}
}

// unusableGrants warns of allow rules for a protocol other than HTTP whose connections another rule causes to
// be inspected.
func (p *Policy) unusableGrants(at func(Host) *Policy) (warnings []Problem) {
	for _, r := range p.grants {
		if r.rawTCP || r.needsHTTP() {
			continue // inspectedDespite and faultyGrants cover these.
		}
		for _, e := range r.hosts.entries {
			if e.ports <= 0 || otherProtocol(uint16(e.ports)) == "" {
				continue
			}
			t := Target{e.samples()[0], uint16(e.ports)}
			if d := at(t.Host).Diagnose(Request{Target: t}); d.Reason == WrongProtocol {
				warnings = append(warnings, problemAt(r.position, "%s allows %s, but %s; give that rule a port", r.id, t, d.Message))
			}
		}
	}
	return warnings
}
