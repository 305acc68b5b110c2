// Package truststore makes the programs in a sandbox trust the run's CA, so that the proxy
// can inspect their HTTPS. It covers the system's CA bundle, the usual variables, Python's
// certifi, Java's key stores and Chromium's database. No file on the host is changed.
//
// The slow parts are returned as sandbox.LazyFile values, which are computed while the sandbox is built.
package truststore

import (
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/postern/postern/internal/format/keystore"
	"github.com/postern/postern/internal/run/provision"
	"github.com/postern/postern/internal/session/clientenv"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

// bundlePath is where the sandbox finds the host's trusted roots and the run's CA.
const bundlePath = sandbox.OwnDir + "/" + clientenv.Bundle

const postgresRoots = sandbox.OwnDir + "/postgres-ca.pem"

// Config describes the certificates to trust, and the host.
type Config struct {
	provision.Host
	CA         []byte // CA is PEM: the run's certificate, and then the policy's ca_files.
	Filesystem policy.Filesystem
	PythonPath string // PythonPath is the user's PYTHONPATH, if the policy passes it in.
	Logger     hclog.Logger
	Postgres   bool // Postgres says that every PostgreSQL server in reach has a certificate from CA.
	Nested     bool // Nested says that Chromium's own sandbox can start.
}

// Plan returns the files and variables that add c.CA to each trust store.
func Plan(c Config) provision.Plan {
	paths, system := []string{bundlePath}, ""
	for _, path := range clientenv.SystemBundles {
		if _, err := os.Stat(path); err == nil {
			if system, _ = fspath.Real(path); system != "" {
				paths = append(paths, system)
			}
			break
		}
	}
	read := sync.OnceValues(func() (caBundle, [][]byte) { return c.readRoots(system) })
	added := func() [][]byte {
		_, added := read()
		return added
	}
	plan := provision.New()
	plan.LazyFiles = append([]sandbox.LazyFile{{Paths: paths, Content: func() []byte {
		roots, _ := read()
		return append(roots.text, c.CA...)
	}}}, c.javaStores(added)...)
	clientenv.Variables(plan.Env).Trust(bundlePath)
	if c.Postgres {
		// libpq uses no system bundle, and would parse all of this file for each connection.
		plan.Files[postgresRoots], plan.Env["PGSSLROOTCERT"] = c.CA, postgresRoots
	}
	c.addCertifi(&plan)
	c.addChromium(&plan, added)
	return plan
}

// readRoots returns the roots that the host trusts. Java and Chromium have roots of their
// own, so it also returns, as DER, only c.CA and what the user's SSL_CERT_FILE adds.
func (c Config) readRoots(system string) (roots caBundle, added [][]byte) {
	roots, _ = readBundle(system) // A host with no roots has none inside either.
	if name := c.Getenv("SSL_CERT_FILE"); name != "" {
		if path, _ := fspath.Real(c.Project.Abs(name)); path != system {
			if own, err := readBundle(path); err == nil {
				return own, decodePEM(slices.Concat(c.CA, own.without(roots)))
			}
		}
	}
	return roots, decodePEM(c.CA)
}

// addCertifi makes certifi.where() return the CA bundle in every Python. A mount over
// certifi's own file would miss a virtual environment that is created during the run,
// and would stop pip from upgrading one that exists.
func (c Config) addCertifi(plan *provision.Plan) {
	plan.Files[sandbox.OwnDir+"/"+clientenv.PythonFile] = clientenv.SiteCustomize
	if plan.Env["PYTHONPATH"] = sandbox.OwnDir + "/" + clientenv.PythonDir; c.PythonPath != "" {
		plan.Env["PYTHONPATH"] += ":" + c.PythonPath
	}
}

// addChromium puts roots in the NSS database, which every build of Chromium reads. Its
// policy files would not do: they differ by brand, and the headless shell reads none.
func (c Config) addChromium(plan *provision.Plan, roots func() [][]byte) {
	// Chromium's own sandbox needs a user namespace, which seccomp refuses. The headless
	// shell reads no flags from a variable, so Puppeteer has to pass it the flag.
	if !c.Nested {
		plan.Env["CHROME_EXTRA_FLAGS"], plan.Env["PUPPETEER_DANGEROUS_NO_SANDBOX"] = "--no-sandbox", "true"
	}
	home, err := fspath.Real(c.Project.Home)
	dir := filepath.Join(home, ".pki", "nssdb")
	// A user who grants the host's own database wants what is in it, such as a client certificate.
	granted := slices.ContainsFunc(slices.Concat(c.Filesystem.Read, c.Filesystem.Write), func(path string) bool {
		path, _ = fspath.Real(path)
		return path != "" && (fspath.Within(dir, path) || fspath.Within(path, dir))
	})
	if err != nil || granted {
		return
	}
	plan.Files[dir+"/"] = nil // Each run gets its own directory, because it has its own CA.
	plan.LazyFiles = append(plan.LazyFiles, sandbox.LazyFile{Paths: []string{dir + "/cert9.db"}, Content: func() []byte { return keystore.NSS(roots()) }})
}
