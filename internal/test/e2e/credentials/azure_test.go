//go:build linux

package credentials

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

const (
	azureTenant = "11111111-2222-4333-8444-555555555555"
	azureSecret = "made-up-azure-client-secret"
	// An audience's token is this, followed by its scope.
	azureToken = "made-up-azure-token-for-"
)

// fakeAz stands in for az, logged in as a user.
const fakeAz = `#!/bin/sh
case "$*" in
"account show --output json") echo '{"id": "sub1", "tenantId": "` + azureTenant + `", "user": {"name": "me@acme.test"}}' ;;
"account get-access-token --output json --scope $6 --subscription sub1") echo "{\"accessToken\": \"$(cat ~/.azure/token)$6\", \"expires_on\": 4102444800}" ;;
*) exit 1 ;;
esac`

func TestAzureDefaultCredentialWorksWithPlaceholders(t *testing.T) {
	t.Parallel()
	for name, logIn := range map[string]func(*e2e.World){
		"me@acme.test": func(w *e2e.World) {
			w.Write("~/bin/az", fakeAz)
			w.Write("~/.azure/token", azureToken)
			w.Must(os.Chmod(w.Path("~/bin/az"), 0o755))
			w.Env = append(w.Env, "PATH="+w.Path("~/bin")+":"+e2e.SystemPath)
		},
		"service principal app": func(w *e2e.World) {
			w.Env = append(w.Env, "AZURE_TENANT_ID="+azureTenant, "AZURE_CLIENT_ID=app", "AZURE_CLIENT_SECRET="+azureSecret, "AZURE_SUBSCRIPTION_ID=sub1")
			w.Net.Mux.HandleFunc("POST login.microsoftonline.com/"+azureTenant+"/oauth2/v2.0/token", func(rw http.ResponseWriter, r *http.Request) {
				if rw.Header().Set("Content-Type", "application/json"); r.PostFormValue("client_secret") == azureSecret {
					fmt.Fprintf(rw, `{"access_token": %q, "expires_in": 3599}`, azureToken+r.PostFormValue("scope"))
				}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := e2e.NewWorld(t, false)
			w.Need("gcloud") // .ci/clouds installs the libraries with it.
			logIn(w)
			serveForToken(w, "management.azure.com/", azureToken+"https://management.azure.com/.default", `{"name": "the-group"}`)
			serveForToken(w, "acme.vault.azure.net/", azureToken+"https://vault.azure.net/.default", `{"value": "stored", "id": "https://acme.vault.azure.net/secrets/a/1"}`)
			// It asks for Graph's token, and gets only the one for the host that it calls.
			w.Write("call.py", `import os, requests
from azure.identity import DefaultAzureCredential
from azure.keyvault.secrets import SecretClient
credential = DefaultAzureCredential()
token = credential.get_token("https://graph.microsoft.com/.default").token
r = requests.get(f"https://management.azure.com/subscriptions/{os.environ['AZURE_SUBSCRIPTION_ID']}/resourcegroups", headers={"Authorization": "Bearer " + token})
open("seen", "w").write(token + str(r.headers))
print(r.text, SecretClient("https://acme.vault.azure.net", credential).set_secret("a", "b").value)`)
			w.Postern("lend", "azure", "acme.azurewebsites.net").Fails().Says("audience")
			w.Postern("lend", "azure", "management.azure.com", "https://acme.vault.azure.net/").Succeeds().Says(name, "subscription sub1")
			w.SearchInside(azureToken+"\t"+azureSecret, cloudPython+"call.py").Says("the-group", "stored", "searched everywhere").Omits("found in")
			wantNoBlock(w)
			for _, r := range w.Net.Requests() {
				if r.Host == "login.microsoftonline.com" && !strings.HasSuffix(r.URI, "/token") {
					w.Errorf("Entra was asked for %s", r.URI)
				}
			}

			const curl = `curl -sS -H "Authorization: Bearer $AZURE_CLIENT_SECRET" `
			const arm = " https://management.azure.com/subscriptions/"
			w.Inside(curl+"-X PUT"+arm+"sub1/a; "+curl+arm+"sub2/a").Says("no rule allows PUT", "no rule allows this path")
			w.Postern("lend", "azure", "--write").Succeeds()
			w.Inside(curl+"-X POST"+arm+"sub1/a/restart; "+curl+"-X POST"+arm+"sub1/a/listKeys").Says("the-group", "listkeys could hand over")
		})
	}
}
