// Package clientenv has the settings by which clients find postern's door and
// trust its CA. They are the same under run and under attach.
package clientenv

import (
	_ "embed" // for SiteCustomize
	"maps"
	"slices"
	"strings"
)

// These are names within postern's own directory. SiteCustomize finds the bundle by them.
const (
	Bundle     = "ca-bundle.pem"
	PythonDir  = "python"
	PythonFile = PythonDir + "/sitecustomize.py"
)

// SiteCustomize makes certifi.where() name the bundle, in every Python that has PythonDir on its path.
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

// bundleVariables point the clients that have roots of their own at the bundle.
var bundleVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS",
	"CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "NIX_SSL_CERT_FILE", "DENO_CERT",
}

// ownNames are the names by which servers inside reach each other.
const ownNames = "localhost,127.0.0.1,::1,0.0.0.0,.localhost,postern"

// DefaultPath is the PATH of a command that would have none.
const DefaultPath = "/usr/local/bin:/usr/bin:/bin"

// Variables are an environment, by name.
type Variables map[string]string

// UseDoor sends clients to the proxy at address.
func (v Variables) UseDoor(address string) {
	for name, value := range map[string]string{
		"HTTP_PROXY":  "http://" + address,
		"HTTPS_PROXY": "http://" + address,
		"NO_PROXY":    ownNames,
	} {
		v[name], v[strings.ToLower(name)] = value, value
	}
}

// Trust has clients take their roots from the file at path.
func (v Variables) Trust(path string) {
	for _, name := range bundleVariables {
		v[name] = path
	}
}

// List returns NAME=VALUE for each, in order.
func (v Variables) List() (list []string) {
	for _, name := range slices.Sorted(maps.Keys(v)) {
		list = append(list, name+"="+v[name])
	}
	return list
}

// NamesProxy reports whether a variable is the setting of a proxy. Another
// proxy than postern's is out of reach inside, and its URL may hold a password.
func NamesProxy(name string) bool { return strings.HasSuffix(strings.ToLower(name), "_proxy") }
