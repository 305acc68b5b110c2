package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/postern/postern/policy/internal/hclfile"
)

// A DatabaseProtocol is the type of a credential's postgres, mysql or redis block.
type DatabaseProtocol string

// These are the protocols of databases.
const (
	Postgres DatabaseProtocol = "postgres"
	MySQL    DatabaseProtocol = "mysql"
	Redis    DatabaseProtocol = "redis"
)

// DefaultPort returns the port on which the protocol's servers usually listen.
func (p DatabaseProtocol) DefaultPort() uint16 {
	return map[DatabaseProtocol]uint16{Postgres: 5432, MySQL: 3306, Redis: 6379}[p]
}

// A DatabaseLogin is a credential's postgres, mysql or redis block. Credential.Secret gives the password, or a URL
// that holds it.
type DatabaseLogin struct {
	Protocol DatabaseProtocol
	User     string
	// Databases lists those that a client may ask for. If it is nil, a client may ask for any.
	Databases []string
	// URLEnv is the variable that holds a URL with the placeholder in the sandbox, if any.
	URLEnv string
	// Options are start-up options for each log-in to PostgreSQL, as libpq's parameter of that name has them.
	Options string
}

// Allows reports whether a client may ask for the database. The empty name asks for none.
func (l *DatabaseLogin) Allows(database string) bool {
	return database == "" || l.Databases == nil || slices.Contains(l.Databases, database)
}

// Insecure reports whether the secret may be sent without TLS.
func (c *Credential) Insecure() bool { return c.insecure }

// FirstTarget returns the first of a database credential's hosts, and false if that is a pattern.
func (c *Credential) FirstTarget() (Target, bool) {
	hosts := c.Rule.writtenHosts()
	if len(hosts) == 0 {
		return Target{}, false
	}
	t, err := ParseTarget(hosts[0], 0)
	return t, err == nil
}

// readDatabaseLogin reads the postgres, mysql or redis block of the credential in outer, if it has one.
func (f *fileLoader) readDatabaseLogin(c *Credential, outer *hclfile.Block) {
	for _, protocol := range []DatabaseProtocol{Postgres, MySQL, Redis} {
		for _, b := range outer.Blocks(string(protocol)) {
			if c.Database != nil {
				b.Fail(fmt.Sprintf("%s already has a %s block; give each log-in a credential of its own", c.Rule.id, c.Database.Protocol))
			} else if c.kind != "" && c.kind != "secret" && c.kind != certificateKind {
				b.Fail(fmt.Sprintf(`%s takes its password from secret, as in secret = store("%s")`, protocol, c.Name))
			}
			c.Database, c.kind = f.readDatabaseBlock(c, protocol, b), string(protocol)
		}
	}
	if c.Database == nil {
		return
	}
	for _, key := range []string{
		"methods", "paths", "match_query", "match_headers", "encoded_slash", "websocket", "rate", "follow_redirects", "inject_only",
		"header", "basic", "query", "path_format", "format", "foreign", "foreign_headers", "foreign_query",
	} {
		if v := outer.Get(key); v.Present() {
			v.Fail(fmt.Sprintf("%s is for HTTP, and can't go with a %s block", key, c.kind))
		}
	}
	if c.Rule.scope != nil {
		outer.Fail(fmt.Sprintf("a %s block can't go with a block that is for HTTP", c.kind))
	}
	if slices.ContainsFunc(c.Rule.hosts.entries, func(e entry) bool { return e.ports == webPorts || e.ports == allPorts }) {
		outer.Fail(fmt.Sprintf(`each host of a database needs its port, as in "db.example.com:%d"`, c.Database.Protocol.DefaultPort()))
	}
	if c.Database.URLEnv != "" && c.Database.URLEnv == c.Env {
		c.Env = ""
	}
	c.Rule.summary = strings.Replace(c.Rule.summary, "; also over plain HTTP", "; also without verified TLS", 1)
}

func (f *fileLoader) readDatabaseBlock(c *Credential, protocol DatabaseProtocol, b *hclfile.Block) *DatabaseLogin {
	user, databases, urlEnv := b.Get("user"), b.Get("databases"), b.Get("url_env")
	items := databases.List()
	l := &DatabaseLogin{Protocol: protocol, User: user.Text(), URLEnv: urlEnv.Text()}
	if protocol == Redis {
		l.User = cmp.Or(l.User, "default")
	}
	if protocol == Postgres {
		options := b.Get("options")
		if l.Options = options.Text(); strings.ContainsFunc(l.Options, unicode.IsControl) {
			options.Fail("options has a control character")
		}
	}
	if strings.ContainsFunc(l.User, unicode.IsControl) {
		user.Fail("user has a control character")
	}
	if databases.IsEmptyList() {
		databases.Fail("an empty list of databases allows none; leave it out for every database")
	}
	for _, item := range items {
		if n, err := strconv.ParseUint(item.Text, 10, 31); protocol == Redis && (err != nil || strconv.FormatUint(n, 10) != item.Text) {
			f.Fail(item.Line, `Redis numbers its databases, as in ["0"]`)
		} else if strings.Contains(item.Text, "*") || strings.ContainsFunc(item.Text, unicode.IsControl) {
			f.Fail(item.Line, "databases takes whole names; leave it out for every database")
		}
		l.Databases = append(l.Databases, item.Text)
	}
	if l.URLEnv != "" {
		f.checkSettable(hclfile.Item{Text: l.URLEnv, Line: urlEnv.Line})
		if _, ok := c.FirstTarget(); !ok {
			urlEnv.Fail("the URL names the first of hosts, which must be one host and its port")
		}
	}
	if b.Finish() && l.User == "" {
		b.Fail(fmt.Sprintf(`%s needs user = "NAME"; postern lend %[1]s writes it`, protocol))
	}
	c.Rule.summary += fmt.Sprintf("; %s as %s", protocol, l.User)
	if c.Rule.describe("databases", items); items == nil {
		c.Rule.summary += "; any database"
	}
	if l.Options != "" {
		c.Rule.summary += "; options " + l.Options
	}
	return l
}

// IsDatabaseAt reports whether c is for a database at t. All names for the loopback count as the same, so that none of
// them leads round a credential.
func (c *Credential) IsDatabaseAt(t Target) bool {
	return c.Database != nil && (c.Rule.names(t) || t.Host.IsLocalhost() && c.Rule.namesLocalPort(t.Port))
}

// databasesAt returns the database credentials for t, even those that are no longer in force.
func (p *Policy) databasesAt(t Target) []*Credential {
	return p.credentials(func(r *Rule) bool { return r.credential.IsDatabaseAt(t) })
}

// BrokersAllPostgres reports whether the policy has a postgres block, and no other rule for PostgreSQL's usual ports.
// Then the only certificates that a client of PostgreSQL meets are from postern's CA.
func (p *Policy) BrokersAllPostgres() bool {
	brokers := func(r *Rule) bool { return r.credential != nil && r.credential.kind == string(Postgres) }
	return slices.ContainsFunc(p.grants, brokers) && !slices.ContainsFunc(slices.Concat(p.grants, p.asks), func(r *Rule) bool {
		return !brokers(r) && slices.ContainsFunc(r.hosts.entries, func(e entry) bool {
			return (e.ports == 5432 || e.ports == 6432 || e.ports == allPorts && r.allows()) &&
				(e.ports == allPorts || p.databasesAt(Target{e.samples()[0], uint16(e.ports)}) == nil)
		})
	})
}

func (r *Rule) namesLocalPort(port uint16) bool {
	return slices.ContainsFunc([]string{localhost, "127.0.0.1", "::1"}, func(name string) bool {
		h, _ := ParseHost(name)
		return r.names(Target{h, port})
	})
}

// requireLogin changes the decision d on a connection to a database, so that it carries only a log-in with a
// credential. No other rule and no mode opens a tunnel there, since a server may ask some users for no password.
func (p *Policy) requireLogin(t Target, d Decision) Decision {
	all := p.databasesAt(t)
	if all == nil || d.Verdict == Deny {
		return d
	}
	for _, c := range all {
		if c.Rule.inForce() && (d.Logins == nil || c.kind == d.Logins[0].kind) {
			d.Logins = append(d.Logins, c)
		}
	}
	switch r := all[0].Rule; {
	case d.Logins == nil && r.retired:
		return Decision{Verdict: Deny, Reason: ByRule, Rule: r, Message: r.id + " is off, and nothing else reaches its database in this run"}
	case d.Logins == nil:
		return lapsed(r)
	case d.Verdict != Ask:
		d.Verdict, d.Reason, d.Rule, d.Message = Allow, ByRule, d.Logins[0].Rule, ""
	}
	d.Inspect, d.RawTCP = false, false
	return d
}

// refuseHTTPAtDatabase overrides the decision d on an HTTP request for a database's port.
func (p *Policy) refuseHTTPAtDatabase(t Target, d Decision) Decision {
	if all := p.databasesAt(t); all != nil && (d.Verdict != Deny || d.Reason != ByRule) {
		return Decision{Verdict: Deny, Reason: WrongProtocol, Rule: all[0].Rule, Message: "this port carries only log-ins to " + all[0].kind}
	}
	return d
}
