package policy_test

import (
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

const soundGoogle = `credential "g" {
	hosts   = ["pubsub.googleapis.com"]
	methods = ["GET"]
	google {
		credentials = env("KEY")
		scopes      = ["pubsub", "openid"]
		project     = "acme"
	}
}`

func TestGoogleBlock(t *testing.T) {
	const shown = `sends a Google token with the scopes https://www.googleapis.com/auth/pubsub openid (got from https://oauth2.googleapis.com/token with env("KEY"))`
	if got := mustLoad(t, soundGoogle).Credentials()[0].String(); !strings.HasPrefix(got, shown) {
		t.Errorf("it is shown as %s", got)
	}
	wantSlipsCaught(t, soundGoogle, []slip{
		{`credentials `, `# `, "needs either"},
		{`scopes `, "access_token = env(\"T\")\nscopes ", "needs either"},
		{`credentials `, `access_token `, "can't narrow"},
		{`"acme"`, `"acme/x"`, "is an id"},
		{`pubsub.googleapis.com`, `*.googleapis.com`, "anyone can own"},
		{`pubsub.googleapis.com`, `*.googleusercontent.com`, "stranger's server"},
		{`pubsub.googleapis.com`, `acme-*.prediction.vertexai.goog`, "stranger's server"},
		{`pubsub.googleapis.com`, `203.0.113.1`, "stranger's server"},
		{`hosts`, "header = \"X-Key\"\nhosts", "places its key itself"},
	})
}

func TestSignInHostNeverGetsTheToken(t *testing.T) {
	const widening = `
		allow "all" {
			hosts       = ["oauth2.googleapis.com"]
			credentials = ["g"]
		}`
	for _, c := range []struct {
		more, request string
		want          policy.Verdict
	}{
		{"", "POST https://oauth2.googleapis.com/token", policy.Allow},
		{"", "GET https://oauth2.googleapis.com/token", policy.Deny},
		{"", "GET https://oauth2.googleapis.com/tokeninfo", policy.Deny},
		{"", "POST https://oauth2.googleapis.com/revoke", policy.Deny},
		{"", "POST https://oauth2.googleapis.com/token/../revoke", policy.Deny},
		{"", "POST http://oauth2.googleapis.com/token", policy.Deny},
		{widening, "POST https://oauth2.googleapis.com/revoke", policy.Allow},
		{"\ndeny \"d\" { hosts = [\"oauth2.googleapis.com\"] }", "POST https://oauth2.googleapis.com/token", policy.Deny},
	} {
		if d := mustLoad(t, soundGoogle+c.more).Explain(request(t, c.request)); d.Verdict != c.want || len(d.Credentials) > 0 || d.Needs.Credential != "" {
			t.Errorf("%s: got %+v, want %s with no credential", c.request, d, c.want)
		}
	}
}

func TestAzureBlock(t *testing.T) {
	const sound = `credential "a" {
		hosts = ["acme.blob.core.windows.net", "acme.queue.core.windows.net"]
		azure {
			tenant        = "t"
			client_id     = "app"
			client_secret = env("SECRET")
		}
	}`
	const shown = `sends an Azure token for https://storage.azure.com (got from https://login.microsoftonline.com/t/oauth2/v2.0/token as app, with env("SECRET"))`
	if got := mustLoad(t, sound).Credentials()[0].String(); !strings.HasPrefix(got, shown) {
		t.Errorf("it is shown as %s", got)
	}
	wantSlipsCaught(t, sound, []slip{
		{`tenant `, `# `, "id of its tenant"},
		{`"t"`, `"t/../x"`, "is an id"},
		{`client_id `, `# `, "needs either"},
		{`acme.blob`, `*.blob`, "anyone can own"},
		{`acme.queue`, `*.queue`, "stranger's server"},
		{`acme.queue.core.windows.net`, `acme.vault.azure.net`, "must not go to acme.vault.azure.net"},
		{`acme.blob.core.windows.net`, `acme.azurewebsites.net`, "add its audience"},
	})
	for _, c := range []struct {
		host, audience string
		fine           bool
	}{
		{"orders.azurewebsites.net", "api://orders/.default", true},
		{"acme.blob.core.windows.net", "https://acme.blob.core.windows.net/", true},
		{"acme.services.ai.azure.com", "https://cognitiveservices.azure.com", true},
		{"orders.azurewebsites.net", "https://Management.azure.com/", false},
		{"orders.azurewebsites.net", "https://management.core.windows.net/.default", false},
		{"orders.azurewebsites.net", "https://acme.blob.core.windows.net", false},
		{"a.b.vault.azure.net", "https://vault.azure.net", false},
		{"graph.microsoft.com", "api://orders", false},
		{"orders.azurewebsites.net", "--flag", false},
	} {
		text := strings.NewReplacer(`acme.blob.core.windows.net", "acme.queue.core.windows.net`, c.host, "tenant ", "audience = \""+c.audience+"\"\ntenant ").Replace(sound)
		if _, err := load(t, text); (err == nil) != c.fine {
			t.Errorf("%s at %s: %v", c.audience, c.host, err)
		}
	}
}
