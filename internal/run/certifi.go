package run

import (
	"os"
	"slices"

	"github.com/postern/postern/internal/session/clientenv"
	"github.com/postern/postern/internal/util/glob"
	"github.com/postern/postern/sandbox"
)

// certifi makes certifi.where() name the bundle, in every Python. A mount over
// its own file would miss a virtual environment that is made during the run,
// and would stop pip from upgrading one that exists.
func (s *session) certifi() furnishing {
	const name = "PYTHONPATH"
	path := sandbox.OwnDir + "/" + clientenv.PythonDir
	passed := slices.ContainsFunc(s.policy.Environment().Pass, func(pattern string) bool { return glob.New(pattern).Match(name) })
	if own := os.Getenv(name); passed && own != "" {
		path += ":" + s.mask(own)
	}
	return furnishing{files: map[string][]byte{sandbox.OwnDir + "/" + clientenv.PythonFile: clientenv.SiteCustomize}, env: map[string]string{name: path}}
}
