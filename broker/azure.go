package broker

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/postern/postern/internal/credential/azure"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

// An azureInjector sends Azure's access tokens. The policy has fixed their audience by the credential's hosts, so the
// scope that the client asks for plays no part.
type azureInjector struct{ *tokenInjector }

func newAzure(c *credential) injector {
	source := c.places.Source(cmp.Or(c.Azure.CLI, c.Azure.ClientSecret), c.Azure.CLI != nil)
	return azureInjector{newTokenInjector(c, newCloudTokens(c, source, func(value secret.Value) (secret.Value, time.Duration, error) {
		return azure.Token(context.Background(), c.Azure, value, c.places)
	}))}
}

// implicit is false for Key Vault, whose SDKs first send a request without its token and body, to get a challenge.
func (a azureInjector) implicit(*http.Request) bool { return a.Azure.Audience != policy.AzureKeyVault }

func (a azureInjector) check(_ Use, r *http.Request) *Refusal {
	call := readCloudCall(r)
	return a.checkCall(azure.IssuingCall(call.host, call.methods, call.segments, call.query))
}

// entraMetadata answers both requests for metadata that MSAL makes before it asks for a token.
func entraMetadata(r *http.Request) map[string]string {
	const origin = "https://login.microsoftonline.com/"
	tenant, _, _ := strings.Cut(strings.TrimPrefix(writtenPath(r), "/"), "/")
	if endpoint, ok := strings.CutPrefix(r.URL.Query().Get("authorization_endpoint"), origin); ok {
		tenant, _, _ = strings.Cut(endpoint, "/")
	}
	base := origin + tenant
	return map[string]string{
		"issuer": base + "/v2.0", "token_endpoint": base + "/oauth2/v2.0/token", "authorization_endpoint": base + "/oauth2/v2.0/authorize",
		"end_session_endpoint": base + "/oauth2/v2.0/logout", "jwks_uri": base + "/discovery/v2.0/keys",
		"tenant_discovery_endpoint": base + "/v2.0/.well-known/openid-configuration",
	}
}
