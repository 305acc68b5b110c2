package oauth

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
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

// register registers a public client (RFC 7591), unless the policy has a client_id. redirectURL is empty for the device
// flow.
func (c *Client) register(ctx context.Context, p *provider, grantType, redirectURL string) error {
	if p.ClientID != "" {
		return nil
	}
	if p.Registration == "" {
		return fmt.Errorf("%s does not register clients; make one there, and set client_id in the oauth block", hostOf(p.Issuer))
	}
	client := map[string]any{
		"client_name": "postern", "application_type": "native", "token_endpoint_auth_method": "none",
		"grant_types": []string{grantType, "refresh_token"}, "response_types": []string{}, "redirect_uris": []string{},
	}
	if redirectURL != "" {
		client["response_types"], client["redirect_uris"] = []string{"code"}, []string{redirectURL}
	}
	body, _ := json.Marshal(client) // can't fail: it has only strings
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, p.Registration, bytes.NewReader(body))
	if err != nil {
		return sanitize(p.Registration, err)
	}
	r.Header.Set("Content-Type", "application/json")
	var answer struct {
		ID     string `json:"client_id"`
		Secret string `json:"client_secret"`
		Method string `json:"token_endpoint_auth_method"`
	}
	if err = fetchJSON(c.places.Client, r, &answer); err == nil && answer.ID == "" {
		err = fmt.Errorf("%s gave no client_id", hostOf(p.Registration))
	}
	if err != nil {
		return fmt.Errorf("can't register a client: %w", err)
	}
	// The server may choose another method than the one asked for.
	if p.ClientID = answer.ID; answer.Method != "none" {
		p.RegisteredSecret = answer.Secret
	}
	if answer.Method != "" {
		p.SecretInBody = answer.Method == "client_secret_post"
	}
	return nil
}
