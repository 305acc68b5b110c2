package supervisor

import (
	"os"

	"github.com/postern/postern/internal/environ"
	"github.com/postern/postern/sandbox"
)

// reviewShimDir holds the link that makes postern stand in for git under --review, where
// the overlay refuses to rename a directory. Package gitshim says what postern then does.
const reviewShimDir = sandbox.OwnDir + "/shim"

// gitShimDir returns the directory that goes first on PATH inside, or "" if the run needs none.
func (s *session) gitShimDir() string {
	if !s.Review.On {
		return ""
	}
	if _, found := environ.LookPath(os.Environ(), "git"); !found {
		return ""
	}
	return reviewShimDir
}

// gitShimLinks returns the links that the sandbox is built with.
func (s *session) gitShimLinks() map[string]string {
	if s.gitShimDir() != reviewShimDir {
		return nil
	}
	return map[string]string{reviewShimDir + "/git": programInside}
}
