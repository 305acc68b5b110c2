// Package clientenv has the variables and files that make a client use postern's proxy and trust its CA.
// postern run and postern attach both use them.
package clientenv

import (
	_ "embed" // for SiteCustomize
	"maps"
	"slices"
	"strings"
)

// These are file names within postern's own directory. SiteCustomize relies on them to find the CA bundle.
const (
	Bundle     = "ca-bundle.pem"
	PythonDir  = "python"
	PythonFile = PythonDir + "/sitecustomize.py"
)

// SiteCustomize makes certifi.where() return the CA bundle, in every Python that has PythonDir on its path.
//
//go:embed sitecustomize.py
var SiteCustomize []byte

// SystemBundles are where distributions keep their trusted roots.
var SystemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// bundleVariables name the CA bundle to the clients that don't use the system's.
var bundleVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS",
	"CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "NIX_SSL_CERT_FILE", "DENO_CERT",
	"CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE", "HTTPLIB2_CA_CERTS",
}

// ownNames bypass the proxy, so that programs in the sandbox can reach each other.
const ownNames = "localhost,127.0.0.1,::1,0.0.0.0,.localhost,postern"

// DefaultPath is the PATH of a command that would have none.
const DefaultPath = "/usr/local/bin:/usr/bin:/bin"

// Variables are an environment, by name.
type Variables map[string]string

// UseProxy sets the variables that send clients to the proxy at address.
func (v Variables) UseProxy(address string) {
	for name, value := range map[string]string{
		"HTTP_PROXY":  "http://" + address,
		"HTTPS_PROXY": "http://" + address,
		"NO_PROXY":    ownNames,
	} {
		v[name], v[strings.ToLower(name)] = value, value
	}
}

// Trust sets the variables that make clients use the CA bundle at path.
func (v Variables) Trust(path string) {
	for _, name := range bundleVariables {
		v[name] = path
	}
}

// List returns the variables as NAME=VALUE, sorted by name.
func (v Variables) List() (list []string) {
	for _, name := range slices.Sorted(maps.Keys(v)) {
		list = append(list, name+"="+v[name])
	}
	return list
}

// NamesProxy reports whether a variable configures a proxy. Such a variable is not passed in, because no
// other proxy can be reached from inside and its URL may hold a password.
func NamesProxy(name string) bool { return strings.HasSuffix(strings.ToLower(name), "_proxy") }
