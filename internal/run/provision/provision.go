// Package provision has the type in which a run's helpers describe what one kind of
// program needs inside the sandbox, so that it works there with no settings. Packages
// toolchain, gitenv and truststore each return a Plan, and package run applies their sum.
package provision

import (
	"maps"

	"github.com/postern/postern/sandbox"
)

// A Plan lists additions to a sandbox.
type Plan struct {
	Read      []string           // Read are host paths to show read-only.
	Hide      []string           // Hide are host paths to keep out of view.
	Protect   []string           // Protect are paths to make read-only within a writable directory.
	Files     map[string][]byte  // Files are generated files, by their path inside.
	SlowFiles []sandbox.SlowFile // SlowFiles are generated while the sandbox is being built.
	Env       map[string]string  // Env are variables. The policy's environment.set overrides them.
	Notes     []string           // Notes are shown to the user before the command starts.
}

// New returns an empty plan whose maps are ready for use.
func New() Plan { return Plan{Files: map[string][]byte{}, Env: map[string]string{}} }

// Add merges other into p, which must come from New. Where both have a file or a variable, other's wins.
func (p *Plan) Add(other Plan) {
	p.Read, p.Hide, p.Protect = append(p.Read, other.Read...), append(p.Hide, other.Hide...), append(p.Protect, other.Protect...)
	p.SlowFiles, p.Notes = append(p.SlowFiles, other.SlowFiles...), append(p.Notes, other.Notes...)
	maps.Copy(p.Files, other.Files)
	maps.Copy(p.Env, other.Env)
}
