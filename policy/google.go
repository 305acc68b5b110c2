package policy

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/postern/postern/policy/internal/hclfile"
)

// GoogleCredentialsFile is where Google's SDKs look for application default credentials, below the home directory.
const GoogleCredentialsFile = ".config/gcloud/application_default_credentials.json"

// googleCredentials is the sandbox's copy of that file.
const googleCredentials = `{"type": "authorized_user", "client_id": "postern", "client_secret": "unused", "refresh_token": "` + PlaceholderMark + `"}` + "\n"

// Google is a credential's google block. The broker gets access tokens with it.
type Google struct {
	Cloud
	// Exactly one is set. Credentials gives the JSON of a user's log-in or of a service account's key, and
	// AccessToken gives a token that another program has got.
	Credentials, AccessToken *SecretSource

	Scopes       []string // Scopes is empty with AccessToken.
	QuotaProject string   // QuotaProject pays for requests that name no other.
}

func (f *fileLoader) readGoogle(c *Credential, b *hclfile.Block) {
	scopes := b.Get("scopes")
	g := &Google{
		Cloud:       Cloud{signInHost: "oauth2.googleapis.com", signIns: []string{"POST /token"}},
		Credentials: f.readOptionalSource(c, b.Get("credentials")), AccessToken: f.readOptionalSource(c, b.Get("access_token")),
		Scopes: f.readOAuthScopes(scopes), QuotaProject: readID(b, "quota_project"),
	}
	c.Google, c.Env, c.Shape = g, cmp.Or(c.Env, "CLOUDSDK_AUTH_ACCESS_TOKEN"), cmp.Or(c.Shape, "ya29.{alnum:64}")
	c.KeyHeaders, c.KeyParams = []string{"X-Goog-Api-Key"}, []string{"access_token", "oauth_token", "bearer_token", "key", "$key"}
	if g.AccessToken != nil {
		c.sends = "the Google token " + g.AccessToken.String()
	} else if g.Credentials != nil {
		if g.Scopes == nil {
			g.Scopes = []string{"cloud-platform"}
		}
		for i, scope := range g.Scopes {
			if !strings.Contains(scope, "://") && scope != "openid" && scope != "email" && scope != "profile" {
				g.Scopes[i] = "https://www.googleapis.com/auth/" + scope
			}
		}
		g.TokenURL = "https://" + g.signInHost + "/token"
		c.sends = fmt.Sprintf("a Google token with the scopes %s (got from %s with %s)", strings.Join(g.Scopes, " "), g.TokenURL, g.Credentials)
	}
	if g.QuotaProject != "" {
		c.sends += " (billed to " + g.QuotaProject + ")"
	}
	f.readCloud(c, b, "GenerateIdToken")

	// A credential with a variable of its own has another placeholder, and there is only one default file.
	if path := filepath.Join(f.home, GoogleCredentialsFile); c.Env == "CLOUDSDK_AUTH_ACCESS_TOKEN" && f.home != "" && c.Files[path] == "" {
		if c.Files == nil {
			c.Files = map[string]string{}
		}
		c.Files[path] = googleCredentials
	}
	project := readID(b, "project")
	f.suggestVariable("GOOGLE_CLOUD_PROJECT", project)
	f.suggestVariable("CLOUDSDK_CORE_PROJECT", project)
	// Otherwise gcloud and Node's library look for a metadata server, and gcloud for updates.
	f.suggestVariable("CLOUDSDK_CORE_CHECK_GCE_METADATA", "false")
	f.suggestVariable("METADATA_SERVER_DETECTION", "none")
	f.suggestVariable("CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK", "true")

	switch {
	case !b.Finish():
	case (g.Credentials == nil) == (g.AccessToken == nil):
		b.Fail(`google needs either credentials = file("~/` + GoogleCredentialsFile + `") or access_token = command("gcloud auth print-access-token")`)
	case g.AccessToken != nil && scopes.Present():
		scopes.Fail("postern can't narrow a token that another program has got; use credentials, or remove scopes")
	}
}
