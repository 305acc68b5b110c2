package oauth

import (
	"slices"
	"strings"
)

// entraHosts are where Microsoft Entra signs users in, in each of Azure's clouds.
var entraHosts = []string{
	"login.microsoftonline.com", "login.microsoft.com", "login.windows.net", "login.microsoftonline.us",
	"login.partner.microsoftonline.cn", "login.chinacloudapi.cn",
}

func isEntra(endpoint string) bool {
	host := strings.ToLower(hostOf(endpoint))
	return slices.Contains(entraHosts, host) || strings.HasSuffix(host, ".ciamlogin.com")
}

// isEntraTenantOf reports whether issuer is what Entra calls itself when it is addressed as alias. For "common" and
// "organizations" its metadata has the template {tenantid}, and for "consumers" or a domain name it has the tenant's
// id. An alias that has an id stands for no other issuer.
func isEntraTenantOf(issuer, alias string) bool {
	got, named := strings.Split(strings.TrimSuffix(issuer, "/"), "/"), strings.Split(strings.TrimSuffix(alias, "/"), "/")
	const tenant = 3 // as in https://HOST/TENANT/v2.0
	if !isEntra(alias) || len(got) <= tenant || len(named) <= tenant || isGUID(named[tenant]) || got[tenant] != "{tenantid}" && !isGUID(got[tenant]) {
		return false
	}
	got[tenant] = named[tenant]
	return slices.Equal(got, named)
}

func isGUID(text string) bool {
	return len(text) == 36 && strings.Count(text, "-") == 4 && strings.Trim(strings.ToLower(text), "0123456789abcdef-") == ""
}
