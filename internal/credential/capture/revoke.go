package capture

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
)

// Revoke ends a log-in at its server, following RFC 7009. A key from a vendor-specific field is not an OAuth token, and
// stays valid.
func (l *Login) Revoke(ctx context.Context, client *http.Client, revokeURL string) error {
	tokens := l.TokensIn(RefreshToken)
	if tokens == nil {
		tokens = l.TokensIn(AccessToken)
	}
	var first error
	for _, t := range tokens {
		first = cmp.Or(first, l.revoke(ctx, client, revokeURL, t))
	}
	return first
}

func (l *Login) revoke(ctx context.Context, client *http.Client, revokeURL string, t *Token) error {
	m := Message{Fields: map[string]any{"token": t.Value, "token_type_hint": t.Field}, JSON: l.JSON}
	if l.ClientID != "" {
		m.Fields["client_id"] = l.ClientID
	}
	body, mediaType := m.Encode()
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, revokeURL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	r.Header.Set("Content-Type", mediaType)
	resp, err := client.Do(r)
	if err != nil {
		return errors.New(revokeURL + " gave no valid answer") // err may quote the server
	}
	if resp.Body.Close(); resp.StatusCode/100 != 2 {
		return fmt.Errorf("%s answered %d", revokeURL, resp.StatusCode)
	}
	return nil
}
