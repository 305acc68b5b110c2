//go:build linux

package e2e

import (
	"fmt"
	"net/http"
)

const (
	// CloudTools is where .ci/clouds puts a Python and Node modules with the clouds' auth libraries.
	CloudTools = ToolsDir + "/clouds/current"

	// GoogleRefreshToken is the made-up log-in that ServeGoogleLogin gives the user.
	GoogleRefreshToken = "1//made-up-google-refresh-token" //nolint:gosec // It is made up.
	// GoogleToken is the access token that it is good for.
	GoogleToken = "ya29.made-up-google-access-token" //nolint:gosec // It is made up.
)

// ServeGoogleLogin gives the user application default credentials with the quota project "payer", and serves Google's
// token endpoint for them.
func (w *World) ServeGoogleLogin() {
	w.Write("~/.config/gcloud/application_default_credentials.json", fmt.Sprintf(`{
		"type": "authorized_user", "client_id": "app", "client_secret": "made-up-app-secret", "refresh_token": %q, "quota_project_id": "payer"
	}`, GoogleRefreshToken))
	w.Net.Mux.HandleFunc("POST oauth2.googleapis.com/token", func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Set("Content-Type", "application/json")
		if r.PostFormValue("refresh_token") != GoogleRefreshToken || r.PostFormValue("client_secret") != "made-up-app-secret" {
			rw.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(rw, `{"error": "invalid_grant"}`)
			return
		}
		fmt.Fprintf(rw, `{"access_token": %q, "expires_in": 3599, "token_type": "Bearer"}`, GoogleToken)
	})
}
