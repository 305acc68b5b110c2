package truststore

import (
	"path/filepath"
	"slices"

	"github.com/postern/postern/internal/format/keystore"
	"github.com/postern/postern/internal/run/provision"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/sandbox"
)

// addChromium puts roots in the NSS database, which every build of Chromium reads. Its
// policy files would not do: they differ by brand, and the headless shell reads none.
func (c Config) addChromium(plan *provision.Plan, roots func() [][]byte) {
	// Chromium's own sandbox needs a user namespace, which seccomp refuses. The headless
	// shell reads no flags from a variable, so Puppeteer has to pass it the flag.
	plan.Env["CHROME_EXTRA_FLAGS"], plan.Env["PUPPETEER_DANGEROUS_NO_SANDBOX"] = "--no-sandbox", "true"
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
	plan.SlowFiles = append(plan.SlowFiles, sandbox.SlowFile{Paths: []string{dir + "/cert9.db"}, Content: func() []byte { return keystore.NSS(roots()) }})
}
