//go:build linux

package rootfs

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/sandbox/internal/lockdown"
)

// A View is what a sandbox with no root of its own gets of the host's. Its paths hold no links.
type View struct {
	Grants            []lockdown.Grant
	Writable, Sockets []string
}

// NewView meets w by Landlock's grants alone. Those add up and have no exceptions,
// so it fails if something is to be hidden or protected within what is written.
func NewView(w Wishes) (View, error) {
	home, err := fspath.Resolve(w.Home)
	if err != nil {
		return View{}, err
	}
	p := &planner{Wishes: w}
	if w.Home != "" {
		p.Home = home.Real
	}
	p.addSystem()
	if err := p.addGrants(); err != nil {
		return View{}, err
	}
	if err := p.addRestrictions(); err != nil {
		return View{}, err
	}
	var v View
	for _, s := range p.wanted {
		switch {
		case fspath.WithinAny(s.Path, p.hidden):
		case slices.Contains(p.sockets, s.Path):
			v.Sockets = append(v.Sockets, s.Path)
		case s.Writable && !fspath.WithinAny(s.Path, p.protected):
			v.Writable = append(v.Writable, s.Path)
			v.Grants = append(v.Grants, lockdown.Grant{Path: s.Path, Access: lockdown.Write})
		case s.Path == "/etc" && w.Superuser != nil:
			v.Grants = append(v.Grants, lockdown.Grant{Path: s.Path, Access: lockdown.List})
			for _, path := range w.Superuser.publicEtc {
				v.readAround(path, p.hidden)
			}
		default:
			v.readAround(s.Path, p.hidden)
		}
	}
	for _, path := range slices.Concat(p.hidden, p.protected) {
		if _, err := os.Lstat(path); err == nil && fspath.WithinAny(path, v.Writable) {
			return View{}, fmt.Errorf("%s can't be hidden or protected: Landlock makes no exception within a directory that may be written to", path)
		}
	}
	v.addFixtures(w.Programs)
	return v, nil
}

// readAround grants what is at path now, less the holes.
func (v *View) readAround(path string, holes []string) {
	below := slices.DeleteFunc(slices.Clone(holes), func(hole string) bool { return !fspath.Within(hole, path) })
	switch {
	case fspath.WithinAny(path, holes):
		return
	case len(below) == 0:
		v.Grants = append(v.Grants, lockdown.Grant{Path: path, Access: lockdown.Read})
		return
	case !slices.ContainsFunc(below, isDir): // whose names this would give away
		v.Grants = append(v.Grants, lockdown.Grant{Path: path, Access: lockdown.List})
	}
	entries, _ := os.ReadDir(path) // what can't be listed is not granted
	for _, entry := range entries {
		if entry.IsDir() || entry.Type().IsRegular() {
			v.readAround(filepath.Join(path, entry.Name()), below)
		}
	}
}

func isDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

func (v *View) addFixtures(programs map[string]string) {
	add := func(path string, access lockdown.Access) {
		if route, err := fspath.Resolve(path); err == nil {
			v.Grants = append(v.Grants, lockdown.Grant{Path: route.Real, Access: access})
		}
	}
	// Landlock closes the private parts of other processes here, whatever is granted.
	add("/proc", lockdown.Read)
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty", "ptmx"} {
		add("/dev/"+name, lockdown.Read|lockdown.Modify|lockdown.Control)
	}
	for _, path := range programs {
		add(path, lockdown.Read)
	}
}
