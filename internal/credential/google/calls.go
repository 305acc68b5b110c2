package google

import (
	"path"
	"slices"
	"strings"
)

// issuingCalls are the calls that return a key, token, signature or certificate that works outside the sandbox, or
// that register one. Each has its name in gRPC, which is also its REST verb after a colon, and any other ending that
// its REST path may have. Reading such a path is harmless, unless byGet is set.
var issuingCalls = []struct {
	name, ending string
	byGet        bool
}{
	{name: "GenerateAccessToken"},
	{name: "GenerateIdToken"},
	{name: "SignBlob"},
	{name: "SignJwt"},
	{name: "CreateServiceAccountKey", ending: "serviceaccounts/*/keys"},
	{name: "UploadServiceAccountKey", ending: "serviceaccounts/*/keys:upload"},
	{name: "CreateOauthClientCredential", ending: "oauthclients/*/credentials"},
	{name: "GetOauthClientCredential", ending: "oauthclients/*/credentials/*", byGet: true},
	{name: "ListOauthClientCredentials", ending: "oauthclients/*/credentials", byGet: true},
	{name: "CreateWorkforcePoolProviderScimToken", ending: "scimtenants/*/tokens"},
	{name: "CreateIdentityAwareProxyClient", ending: "brands/*/identityawareproxyclients"},
	{name: "ListIdentityAwareProxyClients", ending: "brands/*/identityawareproxyclients", byGet: true},
	{name: "ResetIdentityAwareProxyClientSecret", ending: "identityawareproxyclients/*:resetsecret"},
	{name: "GetIdentityAwareProxyClient", ending: "identityawareproxyclients/*", byGet: true},
	{name: "CreateHmacKey", ending: "projects/*/hmackeys"},
	{name: "CreateKey", ending: "locations/*/keys"},
	{name: "GetKeyString", ending: "keys/*/keystring", byGet: true},
	{name: "CreateKeyString", ending: "keys/*/keystrings"},
	{name: "GetKeyStringSecret", ending: "keystrings/*:getsecret", byGet: true},
	{name: "RetrieveLegacySecretKey"},
	{name: "CreateExternalAccountKey", ending: "locations/*/externalaccountkeys"},
	{name: "GenerateKey"},
	{name: "GenerateEphemeralCert"},
	{name: "CreateEphemeral", ending: "instances/*/createephemeral"},
	{name: "InsertSslCert", ending: "instances/*/sslcerts"},
	{name: "InsertSslCert", ending: "google.*.sqlsslcertsservice/insert"},
	{name: "CreateUserCreds", ending: "databases/*/usercreds"},
	{name: "GetInstanceAuthString", ending: "instances/*/authstring", byGet: true},
	{name: "ListAuthTokens", ending: "tokenauthusers/*/authtokens", byGet: true},
	{name: "GetAuthToken", ending: "tokenauthusers/*/authtokens/*", byGet: true},
	{name: "LoadIcebergTableCredentials", ending: "tables/*/credentials", byGet: true},
	{name: "RefreshRuntimeTokenInternal"},
	{name: "AddPublicKey", ending: "environments/*/publickeys"},
	{name: "GenerateClientCertificate"},
	{name: "ImportSshPublicKey"},
	{name: "SignSshPublicKey"},
	{name: "CreateSshPublicKey", ending: "users/*/sshpublickeys"},
	{name: "FetchReadToken", ending: "*:accessreadtoken"},
	{name: "FetchReadWriteToken", ending: "*:accessreadwritetoken"},
}

// issuingEndings end the names of many more such calls, as in GenerateAwsAccessToken and ResetAdminPassword.
var issuingEndings = []string{"token", "credential", "credentials", "password"}

// harmlessBatches are the services whose batches can hold none of issuingCalls. gcloud compute sends little else.
var harmlessBatches = []string{"compute", "bigquery", "gmail"}

// IssuingCall returns the name of the call if a request could hand over real credentials, and otherwise "". segments
// is its decoded path and query its decoded query, both in lower case. reads is true if the server can take it only for
// a GET or HEAD.
func IssuingCall(host string, segments []string, query string, reads bool) string {
	last, isRPC := "", len(segments) > 1 && strings.HasPrefix(segments[len(segments)-2], "google.")
	if len(segments) > 0 {
		last = segments[len(segments)-1]
	}
	verb := ""
	if colon := strings.LastIndexByte(last, ':'); colon >= 0 || isRPC {
		verb = last[colon+1:]
	}
	for _, call := range issuingCalls {
		tail := segments[max(0, len(segments)-strings.Count(call.ending, "/")-1):]
		ends, _ := path.Match(call.ending, strings.Join(tail, "/"))
		if strings.EqualFold(verb, call.name) || call.ending != "" && ends && (call.byGet || !reads) {
			return call.name
		}
	}
	// A host may also be SERVICE.mtls.googleapis.com, SERVICE.REGION.rep.googleapis.com or SERVICE-NAME.p.googleapis.com.
	words := strings.FieldsFunc(host, func(r rune) bool { return r == '.' || r == '-' })
	isStorage := slices.Contains(words, "storage") // A colon there is part of an object's name.
	switch {
	case !strings.HasSuffix(host, ".googleapis.com"):
	case isStorage && len(segments) == 0 && (strings.Contains(query, "createaccesskey") || !reads && words[0] == "storage"):
		return "CreateHmacKey" // The XML API has its Action in the query, and AWS's clients put it in the body.
	case slices.Contains(words, "sts"):
		return "ExchangeToken"
	case slices.Contains(words, "iamcredentials"):
		return "IAMCredentials" // a call that is newer than the list
	case len(segments) > 0 && segments[0] == "batch" && !slices.Contains(harmlessBatches, words[0]):
		return "batch" // its calls are in its body
	case isStorage, strings.HasPrefix(verb, "delete"), verb == "generateconsistencytoken":
	case slices.ContainsFunc(issuingEndings, func(ending string) bool { return strings.HasSuffix(verb, ending) }):
		return verb
	}
	return ""
}
