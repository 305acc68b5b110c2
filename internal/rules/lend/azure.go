package lend

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/policy"
)

const resourceManagerHost = "management.azure.com"

// An azureLogin is where the user's tokens come from.
type azureLogin struct {
	settings             []string // settings are the lines of the azure block that read it.
	tenant, subscription string
	whose                string
}

// Azure lends the user's Azure log-in, with a credential for each host. Of q it uses only what describes the host.
func Azure(ctx context.Context, q *ForgeRequest, want CloudRequest) (Grant, error) {
	var hosts []string
	for _, service := range want.Services {
		host := strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(service), "https://"), "/")
		if !policy.IsCloudID(host) || policy.AzureAudiences(host) == nil {
			return Grant{}, fmt.Errorf("%.100q is not the host of an Azure service that postern knows, such as NAME.blob.core.windows.net\n"+
				"  for another host, write a credential with an azure block and its audience", service)
		}
		hosts = append(hosts, host)
	}
	if hosts = distinct(hosts); hosts == nil {
		hosts = []string{resourceManagerHost}
	}
	login, err := q.findAzureLogin(ctx, want.Subscription)
	if err != nil {
		return Grant{}, err
	} else if err := checkIDs("a tenant", login.tenant); err != nil {
		return Grant{}, err
	}
	settings := append(slices.Clone(login.settings), key("tenant", draft.Quote(login.tenant)))
	if login.subscription != "" {
		if err := checkIDs("a subscription", login.subscription); err != nil {
			return Grant{}, err
		}
		settings = append(settings, key("subscription", draft.Quote(login.subscription)))
	}
	g := cloudGrant{cloud: "azure"}
	for _, host := range hosts {
		var items []string
		if addresses := q.privateAddresses(ctx, host); addresses != nil {
			items = append(items, key("addresses", draft.QuoteList(addresses)))
		}
		verb, where := "do whatever the account can", host
		// These two hosts manage the whole tenant. Any other is one resource, which the user has named.
		if !want.Write && (host == resourceManagerHost || slices.Contains(policy.AzureAudiences(host), policy.AzureGraph)) {
			verb, items = "read whatever the account can", append(items, key("methods", `["GET", "HEAD"]`))
		}
		if host == resourceManagerHost && login.subscription != "" {
			where += ", in the subscription " + login.subscription
			items = append(items, key("paths", draft.QuoteList([]string{"/subscriptions", "/subscriptions/" + login.subscription + "/**"})))
		}
		g.add(host, fmt.Sprintf("The sandbox can %s at %s.", verb, where), []string{host}, append(items, block("azure", settings...))...)
	}
	sentences := []string{"It acts as " + login.whose + ". No real token or key enters the sandbox, and calls that issue one are refused."}
	if want.Services == nil {
		sentences = append(sentences, "To lend other services, name all that you want, as in: postern lend azure "+resourceManagerHost+" NAME.blob.core.windows.net")
	}
	return g.finish(sentences...), nil
}

// findAzureLogin looks first for a service principal in the environment, as DefaultAzureCredential does.
func (q *ForgeRequest) findAzureLogin(ctx context.Context, subscription string) (azureLogin, error) {
	if subscription == "" {
		subscription = q.variable("AZURE_SUBSCRIPTION_ID")
	}
	if tenant, client := q.variable("AZURE_TENANT_ID"), q.variable("AZURE_CLIENT_ID"); tenant != "" && client != "" && q.variable("AZURE_CLIENT_SECRET") != "" {
		settings := []string{key("client_id", draft.Quote(client)), key("client_secret", `env("AZURE_CLIENT_SECRET")`)}
		return azureLogin{settings, tenant, subscription, "the service principal " + client + ", with AZURE_CLIENT_SECRET"}, nil
	} else if !q.hasProgram("az") {
		return azureLogin{}, errors.New("az is not installed, and AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET are not all set")
	}
	command := []string{"az", "account", "show", "--output", "json"}
	if subscription != "" {
		command = append(command, "--subscription="+subscription)
	}
	text, err := q.output(ctx, command...)
	account := gjson.Parse(text)
	if err != nil {
		return azureLogin{}, errors.New("az is not logged in, or doesn't have that subscription\n  to log in: az login")
	} else if cloud := account.Get("environmentName").String(); cloud != "" && cloud != "AzureCloud" {
		return azureLogin{}, fmt.Errorf("az is logged in to %.40q, and postern knows only Azure's public cloud", cloud)
	}
	return azureLogin{
		[]string{key("cli", `command("az")`)}, account.Get("tenantId").String(), account.Get("id").String(), account.Get("user.name").String() + ", with az",
	}, nil
}
