package hook

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/fspath"

	"github.com/postern/postern/audit"
)

// A Call is what one use of a tool would do.
type Call struct {
	Agent   string   `json:"agent"`
	Command string   `json:"command,omitempty"` // a line of shell
	Read    []Path   `json:"read,omitempty"`
	Write   []Path   `json:"write,omitempty"`
	URLs    []string `json:"urls,omitempty"`
	// CanAsk says that the agent puts a question to its user. Otherwise ask is a refusal.
	CanAsk bool `json:"can_ask,omitempty"`
	// Policy is the file that the hook was given, if any.
	Policy string `json:"policy,omitempty"`
}

// An Answer is what the agent is told. Allow with any reason but audit.ByRule
// is no objection, and leaves the call to the agent's own permissions.
type Answer struct {
	Decision audit.Decision `json:"decision"`
	Reason   audit.Reason   `json:"reason,omitempty"`
	Message  string         `json:"message,omitempty"`
}

// AllowedByRule reports whether a rule allows all that the call does.
func (a Answer) AllowedByRule() bool { return a.Decision == audit.Allow && a.Reason == audit.ByRule }

// Stricter reports whether a lets less through than b.
func Stricter(a, b audit.Decision) bool {
	order := []audit.Decision{audit.Allow, audit.Monitor, audit.Ask, audit.Deny}
	return slices.Index(order, a) > slices.Index(order, b)
}

// A Path is a file as its user sees it. It is resolved where the tool runs, so
// that judging it tells a sandbox nothing about the host's files.
type Path struct {
	// Real is where it leads, free of links.
	Real string `json:"real"`
	// Aliases are the other names that it has on the way there.
	Aliases []string `json:"aliases,omitempty"`
	IsDir   bool     `json:"is_dir,omitempty"`
	// Private says that not every user may read it.
	Private bool `json:"private,omitempty"`
}

// Resolve returns what a tool may take name for, in dir. Tools differ on
// whether they drop ".." before they follow links, so there can be two.
func Resolve(name, dir, home string) ([]Path, error) {
	switch {
	case name == "~" || strings.HasPrefix(filepath.ToSlash(name), "~/"):
		name = home + name[1:]
	case filepath.IsAbs(name):
	case filepath.VolumeName(name) != "" || name != "" && os.IsPathSeparator(name[0]):
		// Only Windows has such names, and its shells read them in several ways.
		return nil, fmt.Errorf("%q is neither relative nor whole; begin it with a drive and a backslash", name)
	default:
		name = dir + "/" + name
	}
	var paths []Path
	for _, spelling := range slices.Compact([]string{name, filepath.Clean(name)}) {
		route, err := fspath.Resolve(spelling)
		if err != nil {
			return nil, err
		}
		p := Path{Real: route.Real, IsDir: route.IsDir, Aliases: aliases(filepath.Clean(name), route.Links)}
		if info, err := os.Stat(p.Real); err == nil {
			p.Private = info.Mode()&0o004 == 0
		}
		paths = append(paths, p)
	}
	return paths, nil
}

// aliases follows the links one at a time.
func aliases(name string, links []fspath.Link) []string {
	var names []string
	for _, l := range links {
		if !fspath.Within(name, l.Path) {
			continue
		}
		names = append(names, name)
		target := l.Target
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(l.Path), target)
		}
		name = filepath.Join(target, name[len(l.Path):])
	}
	return names
}

// AnyName reports whether one of its names passes the test.
func (p Path) AnyName(test func(string) bool) bool {
	return test(p.Real) || slices.ContainsFunc(p.Aliases, test)
}
