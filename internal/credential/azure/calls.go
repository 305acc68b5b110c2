package azure

import (
	"slices"
	"strings"

	"github.com/postern/postern/policy"
)

var (
	// issuingWords mark the actions of Resource Manager that return keys. Each provider names its own, such as
	// listKeys, regenerateCredential, listClusterAdminCredential and config/appsettings/list.
	issuingWords = []string{"list", "generate", "key", "credential", "secret", "token", "password", "connectionstring", "sas", "url", "publishxml", "getaccess"}
	// issuingSegments are the calls of the other services, and the collections in which a new member is a way to sign in.
	issuingSegments = []string{
		"addPassword", "addKey", "addTokenSigningCertificate", "resetPassword", "federatedIdentityCredentials",
		"temporaryAccessPassMethods", "issueToken", "getConnectionWithCredentials",
	}
	// issuingReads are the paths at which Resource Manager returns keys even to a GET, so also in a read-only loan.
	issuingReads = []struct{ name, within string }{
		{"functionsAdmin", "/functions/admin/"},
		{"functionsAdmin", "/hostruntime/admin/"},
		{"sharedKey", "/sharedkey/"},
		{"sharedKey", "/sharedkeys/"},
		{"agentRegistrationInformation", "/agentregistrationinformation/"},
		{"sourceControls", "/microsoft.web/sourcecontrols/"},
	}
)

// IssuingCall returns the name of the call if a request could hand over real credentials, and otherwise "". segments
// is its decoded path and query its decoded query, both in lower case. methods are all that the server may take it for.
func IssuingCall(host string, methods, segments []string, query string) string {
	audiences := policy.AzureAudiences(host)
	isManager, path := slices.Contains(audiences, policy.AzureResourceManager), strings.Join(segments, "/")+"/"
	for _, read := range issuingReads {
		if isManager && strings.Contains(path, read.within) {
			return read.name
		}
	}
	if !slices.ContainsFunc(methods, func(m string) bool { return m != "GET" && m != "HEAD" }) {
		return ""
	} else if strings.Contains(query, "userdelegationkey") {
		return "userDelegationKey"
	}
	last := ""
	for _, segment := range segments {
		// OData also takes an action with its namespace or arguments, as in microsoft.graph.addPassword().
		segment, _, _ = strings.Cut(segment, "(")
		last = segment[strings.LastIndexByte(segment, '.')+1:]
		if i := slices.IndexFunc(issuingSegments, func(name string) bool { return strings.EqualFold(name, last) }); i >= 0 {
			return issuingSegments[i]
		}
	}
	switch {
	case last == "batch" && isManager, last == "$batch" && slices.Contains(audiences, policy.AzureGraph):
		return "batch" // its calls are in its body
	case last == "client_secrets":
		return "clientSecrets"
	case isManager && slices.Contains(methods, "POST") && slices.ContainsFunc(issuingWords, func(word string) bool { return strings.Contains(last, word) }):
		return last
	}
	return ""
}
