package broker

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/format/dburl"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

// A databaseLogin is the injector of a database's credential. It adds nothing to HTTP requests.
type databaseLogin struct {
	defaults
	source *secret.Source
}

func newDatabaseLogin(c *credential) injector {
	return &databaseLogin{defaults{c}, c.places.Source(&c.Secret, true)}
}

func (*databaseLogin) implicit(*http.Request) bool { return false }

func (d *databaseLogin) send(Use, *http.Request, http.RoundTripper) (*http.Response, error) {
	return nil, &Error{audit.Protocol, d.Rule.ID() + " is for a database, and is never sent over HTTP"}
}

// A LoginAttempt is what a client asks to log in to a database as.
type LoginAttempt struct {
	User, Database string
	// Forbidden, if set, says why the log-in must be refused whatever the credential allows.
	Forbidden string
	// Routes are the client's options that choose among a hosting service's customers.
	Routes []string
	// Proves reports whether the client has shown that its password is placeholder.
	Proves func(placeholder string) bool
}

// SelectLogin chooses the credential for a log-in to a database, among the Logins of the policy's decision.
func (b *Broker) SelectLogin(a LoginAttempt, logins []*policy.Credential) (*policy.Credential, *Refusal) {
	proved := slices.DeleteFunc(slices.Clone(logins), func(c *policy.Credential) bool {
		known := b.lookUp([]*policy.Credential{c})
		return known == nil || !a.Proves(known[0].placeholder)
	})
	if len(proved) == 0 {
		r := logins[0].Rule
		return nil, &Refusal{audit.ForeignKey, "its password is not the placeholder of " + r.ID(), r}
	}
	c := proved[0]
	if a.Forbidden != "" {
		return nil, &Refusal{audit.Protocol, a.Forbidden, c.Rule}
	}
	for _, other := range proved {
		if other.Database.User != a.User {
			continue
		} else if c = other; c.Database.Allows(a.Database) && foreignRoute(a, c) == "" {
			return c, nil
		}
	}
	if c.Database.User != a.User {
		return nil, &Refusal{audit.WrongUser, fmt.Sprintf("%s is for the user %s, not %.64q", c.Rule.ID(), c.Database.User, a.User), c.Rule}
	}
	if route := foreignRoute(a, c); route != "" {
		return nil, &Refusal{audit.Protocol, fmt.Sprintf("%.64q could lead the password to another customer's server, and is not in the options of %s", route, c.Rule.ID()), c.Rule}
	}
	return nil, RefuseDatabase(c, a.Database)
}

// foreignRoute returns one of the client's routes that c's options lack, or "".
func foreignRoute(a LoginAttempt, c *policy.Credential) string {
	for _, route := range a.Routes {
		if !slices.Contains(strings.Fields(c.Database.Options), route) {
			return route
		}
	}
	return ""
}

// RefuseDatabase returns the refusal of a database that c does not list.
func RefuseDatabase(c *policy.Credential, name string) *Refusal {
	listed := strings.Join(c.Database.Databases, ", ")
	return &Refusal{audit.WrongDatabase, fmt.Sprintf("%s is for the database %s, not %.64q", c.Rule.ID(), listed, name), c.Rule}
}

// LoginPassword returns the real password of a credential that SelectLogin has returned, or "" if that has only a
// certificate. Call rejected if the server refuses it, so that it is fetched again.
func (b *Broker) LoginPassword(ctx context.Context, c *policy.Credential) (password string, rejected func(), err error) {
	d, ok := b.lookUp([]*policy.Credential{c})[0].injector.(*databaseLogin)
	if !ok {
		return "", nil, &Error{audit.NoSecret, c.Rule.ID() + " is not for a database"}
	}
	if len(c.Sources) > 0 && c.Sources[0].String() != c.Secret.String() {
		return "", func() {}, nil
	}
	value, err := d.source.Get(ctx)
	if err != nil {
		return "", nil, d.noSecret(ctx, err)
	}
	password, rejected = value.Reveal(), func() { d.source.Drop(value) }
	u, isURL := dburl.Parse(password)
	if !isURL {
		return password, rejected, nil
	}
	// A DATABASE_URL is often pointed at another server for a while, whose password this one must not get.
	if t, ok := urlTarget(u, c.Database.Protocol); !ok || !c.IsDatabaseAt(t) {
		rejected()
		return "", nil, &Error{audit.NoSecret, fmt.Sprintf("the URL in %s is for a host or port that %s does not name, so its password was not sent", c.Secret.String(), c.Rule.ID())}
	}
	return u.Password, rejected, nil
}
