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

// A Call describes what one tool call would do.
type Call struct {
	Agent   string   `json:"agent"`
	Command string   `json:"command,omitempty"` // a line of shell
	Read    []Path   `json:"read,omitempty"`
	Write   []Path   `json:"write,omitempty"`
	URLs    []string `json:"urls,omitempty"`
	// CanAsk means that the agent can prompt its user. If it can't, a decision to ask becomes a refusal.
	CanAsk bool `json:"can_ask,omitempty"`
	// Policy is the file that the hook was given, if any.
	Policy string `json:"policy,omitempty"`
}

// An Answer is the decision that the agent is given. Allow with any reason other than audit.ByRule only means
// that postern has no objection, and leaves the call to the agent's own permissions.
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

// A Path is a file that a tool call names. It is resolved where the tool runs, so that judging it tells a
// sandbox nothing about the host's files.
type Path struct {
	// Real is where it leads, free of links.
	Real string `json:"real"`
	// Aliases are the paths by which it is reached before each symbolic link is followed.
	Aliases []string `json:"aliases,omitempty"`
	IsDir   bool     `json:"is_dir,omitempty"`
	// Private says that not every user may read it.
	Private bool `json:"private,omitempty"`
}

// Resolve returns the files that a tool running in dir may take name to mean. There can be two, because some
// tools remove ".." before they follow symbolic links and others don't.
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

// AnyName reports whether test is true for the real path or any alias.
func (p Path) AnyName(test func(string) bool) bool {
	return test(p.Real) || slices.ContainsFunc(p.Aliases, test)
}
