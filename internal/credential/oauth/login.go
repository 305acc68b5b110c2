package oauth

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postern/postern/policy"
)

// loginTimeout is how long the user has to log in.
const loginTimeout = 15 * time.Minute

// A Prompt tells the user where to log in. Both fields are safe to print, and the URL is safe to open.
type Prompt struct {
	URL  string
	Code string // in the device flow, the code to enter or confirm on that page
}

// A Login describes a successful log-in.
type Login struct {
	Surplus []string  // scopes that were granted but not requested
	Ends    time.Time // when the token expires, if it can't be renewed; otherwise zero
}

// Login gets a token and stores it. An earlier token is replaced only if that succeeds. For a grant that needs no
// person, Login serves to test the settings.
func (c *Client) Login(ctx context.Context, show func(Prompt)) (Login, error) {
	slot, err := c.slot(c.Grant.NeedsLogin())
	if err != nil {
		return Login{}, err
	}
	if _, err := slot.read(); errors.Is(err, errNewer) {
		return Login{}, err
	}
	// Check the store first, because a token that can't be stored can't be revoked later either.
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
	// Take the lock, so that a refresh in progress can't overwrite this log-in with the old one.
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
