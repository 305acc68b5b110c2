package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/oauth2"
)

// defaultInterval is the polling interval in seconds that RFC 8628 sets if the server gives none.
const defaultInterval = 5

// deviceFlow is the device authorization grant of RFC 8628.
func (c *Client) deviceFlow(ctx context.Context, p *provider, clientSecret string, show func(Prompt)) (*oauth2.Token, error) {
	if p.Device == "" {
		return nil, lacks(p.Issuer, "device_url")
	}
	if err := c.register(ctx, p, "urn:ietf:params:oauth:grant-type:device_code", ""); err != nil {
		return nil, err
	}
	// x/oauth2's DeviceAuth is not used, because it can't send the client secret.
	endpoint, form := c.connect(p.server, clientSecret), c.firstForm(p)
	form.Set("client_id", p.ClientID)
	var device oauth2.DeviceAuthResponse
	if err := endpoint.post(ctx, p.Device, form, &device); err != nil {
		return nil, err
	}
	prompt := Prompt{URL: cmp.Or(device.VerificationURIComplete, device.VerificationURI), Code: device.UserCode}
	if prompt.URL == "" || device.DeviceCode == "" || !isVisibleASCII(strings.ReplaceAll(prompt.Code, " ", "")) {
		return nil, fmt.Errorf("%s gave no usable code", hostOf(p.Device))
	}
	if err := checkNamed(p.Device, prompt.URL); err != nil {
		return nil, err
	}
	show(prompt)

	config := oauth2.Config{ClientID: p.ClientID, ClientSecret: endpoint.secret, Endpoint: oauth2.Endpoint{TokenURL: p.TokenURL, AuthStyle: endpoint.style()}}
	var options []oauth2.AuthCodeOption
	if p.Resource != "" {
		options = append(options, oauth2.SetAuthURLParam("resource", p.Resource))
	}
	for {
		token, err := config.DeviceAccessToken(endpoint.context(ctx), &device, options...)
		if err == nil || ctx.Err() != nil {
			return token, ctx.Err()
		}
		e := sanitize(p.TokenURL, err)
		if e.code == "expired_token" || !device.Expiry.IsZero() && !now().Before(device.Expiry) {
			return nil, errors.New("the code has expired; try again")
		} else if !e.temporary() {
			return nil, e
		}
		// x/oauth2 gives up at the first temporary failure, but the RFC says to keep polling more slowly.
		device.Interval = 2 * cmp.Or(device.Interval, defaultInterval)
	}
}
