// Package provision has the types with which a run's helpers describe what one kind of program
// needs inside the sandbox, so that it works there with no settings. Packages toolchain, gitenv
// and truststore each look at a Host and return a Plan, and package run applies their sum.
package provision

import (
	"maps"

	"github.com/postern/postern/internal/format/restriction"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/sandbox"
)

// A Host is the user's side of a run.
type Host struct {
	Project  *project.Project
	Writable []string            // Writable are the paths that the sandbox can change. No link there is trusted.
	Environ  []string            // Environ is the user's environment.
	Mask     func(string) string // Mask removes secrets from text that is copied in.
}

// Getenv returns one of the user's variables, or "" if it is not set.
func (h Host) Getenv(name string) string {
	value, _ := environ.Lookup(h.Environ, name)
	return value
}

// Own returns h without the variables that direnv or npm run has loaded from where the sandbox can write.
// Those must not choose a file of the host.
func (h Host) Own() Host {
	// If it is not known which they are, no variable is left.
	h.Environ, _ = environ.Own(h.Environ, func(dir string) bool { return fspath.InReach(dir, h.Writable) })
	return h
}

// Pass copies some of the user's variables to a plan.
func (h Host) Pass(to Plan, names ...string) {
	for _, name := range names {
		if value, ok := environ.Lookup(h.Environ, name); ok {
			to.Env[name] = h.Mask(value)
		}
	}
}

// A Plan lists additions to a sandbox.
type Plan struct {
	Read      []string           // Read are host paths to show read-only.
	Hide      []string           // Hide are host paths to keep out of view.
	Protect   []string           // Protect are paths to make read-only within a writable directory.
	Files     map[string][]byte  // Files are generated files, by their path inside.
	LazyFiles []sandbox.LazyFile // LazyFiles are generated while the sandbox is being built.
	Env       map[string]string  // Env are variables. The policy's environment.set overrides them.
	Notes     []string           // Notes are shown to the user before the command starts.
	Warnings  []string           // Warnings are notes of a weaker boundary, which --quiet does not silence.

	// Add does not merge the rest, which only toolchains need.

	// OwnDirs are paths, free of links, at which the sandbox gets a writable directory in place of the host's.
	OwnDirs []string
	// HomeFiles are written to the private home, by their path from there.
	HomeFiles map[string]string
	// Settings are merged into the tools' own files in the private home.
	Settings restriction.Files
	// LastOnPath are the directories of the private home that are searched after all others.
	LastOnPath []string
}

// New returns an empty plan whose maps are ready for use.
func New() Plan {
	return Plan{Files: map[string][]byte{}, Env: map[string]string{}, HomeFiles: map[string]string{}, Settings: restriction.Files{}}
}

// Add merges other into p, which must come from New. Where both have a file or a variable, other's wins.
func (p *Plan) Add(other Plan) {
	p.Read, p.Hide, p.Protect = append(p.Read, other.Read...), append(p.Hide, other.Hide...), append(p.Protect, other.Protect...)
	p.LazyFiles, p.Notes = append(p.LazyFiles, other.LazyFiles...), append(p.Notes, other.Notes...)
	p.Warnings = append(p.Warnings, other.Warnings...)
	maps.Copy(p.Files, other.Files)
	maps.Copy(p.Env, other.Env)
}
