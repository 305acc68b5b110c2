package oauth

import (
	"net/http"
	"strings"
	"testing"
)

// toBench sends every request to a bench's server, whichever host it names.
type toBench struct{ *bench }

func (b toBench) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.URL.Scheme, r.URL.Host = "http", strings.TrimPrefix(b.url, "http://")
	return http.DefaultTransport.RoundTrip(r)
}

func TestEntra(t *testing.T) {
	const (
		entra       = "https://login.microsoftonline.com/"
		mine, other = "11111111-2222-4333-8444-555555555555", "99999999-2222-4333-8444-555555555555"
	)
	for name, c := range map[string]struct{ named, metadata, iss, prompt, want string }{
		"any organization":    {entra + "organizations/v2.0", entra + "{tenantid}/v2.0", entra + mine + "/v2.0", "", ""},
		"a domain name":       {entra + "acme.test/v2.0", entra + mine + "/v2.0", entra + mine + "/v2.0", "", ""},
		"another's code":      {entra + "acme.test/v2.0", entra + mine + "/v2.0", entra + other + "/v2.0", "", "as its issuer"},
		"another host's code": {entra + "common/v2.0", entra + "{tenantid}/v2.0", "https://a.test/" + mine + "/v2.0", "", "as its issuer"},
		"another tenant":      {entra + mine + "/v2.0", entra + other + "/v2.0", "", "", "another issuer"},
		"a template for one":  {entra + mine + "/v2.0", entra + "{tenantid}/v2.0", "", "", "another issuer"},
		"not Entra":           {"https://a.test/common/v2.0", "https://a.test/{tenantid}/v2.0", "", "", "another issuer"},
		"consent elsewhere":   {"https://a.test/v2.0", "https://a.test/v2.0", "https://a.test/v2.0", "consent", ""},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			origin, _ := splitOrigin(c.named)
			b.mux.Handle("/", b.json(http.StatusOK, `{"issuer":"`+c.metadata+`",`+strings.ReplaceAll(endpoints, "URL", origin)+`}`))
			b.transport = toBench{b}
			page, err := b.login(`grant = "authorization_code"; client_id = "app"; scopes = ["offline_access"]; issuer = "`+c.named+`"`, "code=c&iss="+c.iss)
			if b.wantError(err, c.want); page.Get("prompt") != c.prompt {
				t.Errorf("prompt is %q", page.Get("prompt"))
			}
		})
	}
}
