package oauth

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
)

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
