package oauth

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postern/postern/policy"
)

// loginTimeout is how long a person has to log in.
const loginTimeout = 15 * time.Minute

// A Prompt sends a person to a page. Both fields are safe to print, and the URL to open.
type Prompt struct {
	URL  string
	Code string // to enter or confirm there, in the device flow
}

// A Login is what was granted.
type Login struct {
	Surplus []string  // scopes that were not asked for, as the server spells them
	Ends    time.Time // if there is an end: the token expires, and can't be renewed
}

// Login gets a token and stores it. Only then is an earlier one replaced. For a
// grant that needs no person, it is a way to try the settings.
func (c *Client) Login(ctx context.Context, show func(Prompt)) (Login, error) {
	slot, err := c.slot(c.Grant.NeedsLogin())
	if err != nil {
		return Login{}, err
	}
	if _, err := slot.read(); errors.Is(err, errNewer) {
		return Login{}, err
	}
	// A grant that can't be stored can't be revoked either.
	if err := slot.Prepare(); err != nil {
		return Login{}, err
	}
	s, err := c.readSecrets(ctx)
	if err != nil {
		return Login{}, err
	}
	rec := c.newRecord(s)
	if c.Grant.NeedsLogin() {
		err = c.askUser(ctx, &rec, s, show)
	} else {
		err = c.issue(ctx, &rec, s)
	}
	if err != nil {
		return Login{}, err
	}
	// A refresh that is under way must not write the old log-in over this one.
	held, err := slot.lock(ctx, lockWait)
	if err != nil {
		return Login{}, err
	}
	defer held.Unlock()
	login := Login{Surplus: rec.surplus()}
	if c.Grant.NeedsLogin() && rec.RefreshToken == "" {
		login.Ends = rec.Expires
	}
	return login, held.write(rec)
}

func (c *Client) askUser(ctx context.Context, rec *record, s secrets, show func(Prompt)) error {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	p, err := c.discover(ctx)
	if err != nil {
		return err
	}
	flow := c.codeFlow
	if c.Grant == policy.DeviceCode {
		flow = c.deviceFlow
	}
	token, err := flow(ctx, p, s.client, show)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("nobody logged in within %.0f minutes", loginTimeout.Minutes())
	} else if err != nil {
		return err
	}
	rec.Server, rec.Asked = p.server, p.scopes
	return rec.accept(token, now())
}
