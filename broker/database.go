package broker

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/credential/database"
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

// SelectLogin chooses the credential for a log-in to a database, among the Logins of the policy's decision.
func (b *Broker) SelectLogin(a database.Attempt, logins []*policy.Credential) (*policy.Credential, *Refusal) {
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
		} else if c = other; c.Database.Allows(a.Database) {
			return c, nil
		}
	}
	if c.Database.User != a.User {
		return nil, &Refusal{audit.WrongUser, fmt.Sprintf("%s is for the user %s, not %.64q", c.Rule.ID(), c.Database.User, a.User), c.Rule}
	}
	return nil, RefuseDatabase(c, a.Database)
}

// RefuseDatabase returns the refusal of a database that c does not list.
func RefuseDatabase(c *policy.Credential, name string) *Refusal {
	listed := strings.Join(c.Database.Databases, ", ")
	return &Refusal{audit.WrongDatabase, fmt.Sprintf("%s is for the database %s, not %.64q", c.Rule.ID(), listed, name), c.Rule}
}

// OpenAccount puts into a the password of a credential that SelectLogin has returned. It is for package proxy alone.
func (b *Broker) OpenAccount(ctx context.Context, c *policy.Credential, a *database.Account) error {
	d, ok := b.lookUp([]*policy.Credential{c})[0].injector.(*databaseLogin)
	if !ok {
		return &Error{audit.NoSecret, c.Rule.ID() + " is not for a database"}
	}
	if len(c.Sources) > 0 && c.Sources[0].String() != c.Secret.String() {
		a.Password, a.Rejected = secret.NewValue(""), func() {} // It logs in with its certificate alone.
		return nil
	}
	value, err := d.source.Get(ctx)
	if err != nil {
		return d.noSecret(ctx, err)
	}
	a.Password, a.Rejected = value, func() { d.source.Drop(value) }
	if u, ok := dburl.Parse(value.Reveal()); ok {
		a.Password = secret.NewValue(u.Password)
	}
	return nil
}
