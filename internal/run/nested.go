package run

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/sandbox"
)

// nestedShimDir has package shim's wrapper for bubblewrap. It is apart from shimDir, which runs in any posture share.
const nestedShimDir = sandbox.OwnDir + "/nested"

// allowNesting adapts the layout to the nested posture.
func (r *runner) allowNesting() {
	l := &r.layout
	l.Nested = true
	self := l.Programs["postern"]
	_, err := os.Stat(self) // The user may be unable to enter its directory.
	if _, found := environ.LookPath(os.Environ(), "bwrap"); found && err == nil {
		l.Binds = append(l.Binds, sandbox.Bind{Source: self, Path: nestedShimDir + "/bwrap"})
	}
}

// innerSandboxes are programs whose work needs a user namespace.
var innerSandboxes = []string{"bwrap", "unshare", "srt", "nsjail", "nix", "nix-build", "buildah"}

// explainInnerSandbox names the nested posture, if the lack of it may be why the command has failed.
func (r *runner) explainInnerSandbox() {
	const maxWords = 8 // enough to get past sh -c, env or timeout
	words := strings.Fields(strings.Join(r.args, " "))
	for _, word := range words[:min(len(words), maxWords)] {
		if name := filepath.Base(word); r.opts.Posture == Full && slices.Contains(innerSandboxes, name) {
			r.Inform(name + " can't make a user namespace in the full posture\n  if it needs one: postern run --posture nested")
			return
		}
	}
}
