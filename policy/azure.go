package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/policy/internal/hclfile"
)

// These audiences need special care in the broker.
const (
	AzureResourceManager = "https://management.azure.com"
	AzureGraph           = "https://graph.microsoft.com"
	AzureKeyVault        = "https://vault.azure.net"
)

// azureAudiences lists the hosts that Microsoft runs for each audience. A star is the name of a customer's resource.
// The first audience that lists a host is its default.
var azureAudiences = []struct{ audience, hosts string }{
	{AzureResourceManager, "management.azure.com"},
	{"https://management.core.windows.net", "management.azure.com"},
	{AzureGraph, "graph.microsoft.com"},
	{AzureKeyVault, "*.vault.azure.net"},
	{"https://storage.azure.com", "*.blob.core.windows.net *.dfs.core.windows.net *.file.core.windows.net *.queue.core.windows.net *.table.core.windows.net"},
	{"https://ai.azure.com", "*.services.ai.azure.com"},
	{"https://cognitiveservices.azure.com", "*.openai.azure.com *.cognitiveservices.azure.com *.services.ai.azure.com"},
	{"https://search.azure.com", "*.search.windows.net"},
	{"https://servicebus.azure.net", "*.servicebus.windows.net"},
	{"https://api.loganalytics.io", "api.loganalytics.io api.loganalytics.azure.com"},
}

// AzureAudiences returns the audiences whose tokens a host accepts, with the default first. It returns nil if the host
// is not known to be one of Azure's own services.
func AzureAudiences(host string) (audiences []string) {
	_, parent, _ := strings.Cut(host, ".")
	for _, row := range azureAudiences {
		if hosts := strings.Fields(row.hosts); slices.Contains(hosts, host) || slices.Contains(hosts, "*."+parent) {
			audiences = append(audiences, row.audience)
		}
	}
	return audiences
}

// Azure is a credential's azure block. The broker gets access tokens for one audience with it.
type Azure struct {
	Cloud
	Audience string
	// Either CLI is set, and is the whole az command that prints a token, or the other two are a service
	// principal's.
	CLI, ClientSecret *SecretSource
	ClientID          string
}

// Scope returns the scope that asks for a token for the audience.
func (a *Azure) Scope() string { return a.Audience + "/.default" }

func (f *fileLoader) readAzure(c *Credential, b *hclfile.Block) {
	cli, tenant := b.Get("cli"), readID(b, "tenant")
	a := &Azure{
		Cloud: Cloud{signInHost: "login.microsoftonline.com", signIns: []string{
			"POST /*/oauth2/v2.0/token", "GET /*/v2.0/.well-known/openid-configuration", "GET /common/discovery/instance",
		}},
		Audience: readAudience(c.Rule, b), CLI: f.readOptionalSecret(cli),
		ClientID: readID(b, "client_id"), ClientSecret: f.readOptionalSource(c, b.Get("client_secret")),
	}
	c.Azure, c.Env, c.Shape = a, cmp.Or(c.Env, "AZURE_CLIENT_SECRET"), cmp.Or(c.Shape, "{jwt}")
	c.KeyHeaders, c.KeyParams = []string{"Api-Key", "Ocp-Apim-Subscription-Key"}, []string{"sig", "api-key", "subscription-key"}
	subscription := readID(b, "subscription")
	if a.CLI != nil && a.CLI.Command != nil {
		// az refuses to be given both. A subscription also chooses among several accounts in one tenant.
		account := []string{"--tenant", tenant}
		if subscription != "" {
			account = []string{"--subscription", subscription}
		}
		a.CLI.Command = slices.Concat(a.CLI.Command, []string{"account", "get-access-token", "--output", "json", "--scope", a.Scope()}, account)
		c.Sources, c.sends = append(c.Sources, *a.CLI), fmt.Sprintf("an Azure token for %s (got with %s)", a.Audience, a.CLI)
	} else if a.ClientSecret != nil {
		a.TokenURL = "https://" + a.signInHost + "/" + tenant + "/oauth2/v2.0/token"
		c.sends = fmt.Sprintf("an Azure token for %s (got from %s as %s, with %s)", a.Audience, a.TokenURL, a.ClientID, a.ClientSecret)
	}
	f.readCloud(c, b, "listKeys")
	f.suggestVariable("AZURE_TENANT_ID", tenant)
	f.suggestVariable("AZURE_CLIENT_ID", cmp.Or(a.ClientID, "00000000-0000-4000-8000-000000000000"))
	f.suggestVariable("AZURE_SUBSCRIPTION_ID", subscription)

	switch {
	case !b.Finish():
	case tenant == "":
		b.Fail("azure needs the id of its tenant, which `az account show` prints")
	case (a.CLI == nil) == (a.ClientSecret == nil) || (a.ClientID == "") != (a.ClientSecret == nil):
		b.Fail(`azure needs either cli = command("az"), or a service principal's client_id and client_secret`)
	case a.CLI != nil && a.CLI.Command == nil:
		cli.Fail(`cli is the program that has your log-in, as in command("az")`)
	}
}

// readAudience returns the audience that the block names, or else that of r's hosts. A server can use a token at every
// other server of its audience, so a token for one of Azure's own services must go to no other host.
func readAudience(r *Rule, b *hclfile.Block) string {
	v := b.Get("audience")
	audience := strings.TrimRight(strings.TrimSuffix(v.Text(), "/.default"), "/")
	if audience != "" && (!syntax.Alphanumeric(audience[:1], "") || !syntax.Alphanumeric(audience, "-_.:/")) {
		v.Fail(`audience is an application's id or its URI, as in "api://orders"`)
		return ""
	}
	// Some services also take one resource's own URL as a narrower audience.
	resource := strings.TrimPrefix(strings.ToLower(audience), "https://")
	isAzures := AzureAudiences(resource) != nil
	for _, row := range azureAudiences {
		if strings.EqualFold(row.audience, audience) {
			audience, isAzures = row.audience, true
		}
	}
	for _, e := range r.hosts.entries {
		accepted := AzureAudiences(e.name)
		switch {
		case e.form != formExact: // readCloud reports it.
		case e.name == resource:
		case audience == "" && accepted == nil:
			b.Fail(fmt.Sprintf(`postern doesn't know which tokens %s takes; add its audience, as in audience = "api://orders"`, e.name))
			return ""
		case audience == "":
			audience, isAzures = accepted[0], true
		case (isAzures || accepted != nil) && !slices.Contains(accepted, audience):
			b.Fail(fmt.Sprintf("a token for %s must not go to %s; give that host a credential of its own", audience, e.name))
			return ""
		}
	}
	return audience
}
