package run

import (
	"path/filepath"
	"slices"

	"github.com/postern/postern/internal/format/keystore"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/sandbox"
)

// chromiumVariables turn off Chromium's own sandbox. It needs a user namespace, which seccomp refuses.
var chromiumVariables = map[string]string{
	"CHROME_EXTRA_FLAGS":             "--no-sandbox",
	"PUPPETEER_DANGEROUS_NO_SANDBOX": "true", // for the headless shell, which reads no flags from a variable
}

// chromium puts roots in the NSS database. Every build reads that, while policy
// files differ by brand and the headless shell reads none.
func (s *session) chromium(roots func() [][]byte) furnishing {
	home, err := realPath(s.project.Home)
	dir := filepath.Join(home, ".pki", "nssdb")
	// Whoever grants the host's own database wants what is in it, such as a client certificate.
	fs := s.policy.Filesystem()
	granted := slices.ContainsFunc(slices.Concat(fs.Read, fs.Write), func(path string) bool {
		path, _ = realPath(path)
		return path != "" && (fspath.Within(dir, path) || fspath.Within(path, dir))
	})
	if err != nil || granted {
		return furnishing{}
	}
	// The directory is this run's own, as the CA is.
	return furnishing{files: map[string][]byte{dir + "/": nil}, slow: []sandbox.SlowFile{
		{Paths: []string{dir + "/cert9.db"}, Content: func() []byte { return keystore.NSS(roots()) }},
	}}
}
