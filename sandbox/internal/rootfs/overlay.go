//go:build linux

package rootfs

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/util/fspath"
)

// An Overlay has the fields of sandbox.Overlay.
type Overlay struct{ Path, Upper, Work string }

// ErrOverlay is wrapped by Build's error if an overlay can't be mounted.
var ErrOverlay = errors.New("can't lay an overlay on it")

// addOverlays gives each overlay its own mount, even where sortMounts dropped the directory as redundant.
func (p *planner) addOverlays() error {
	for _, o := range p.Overlays {
		for _, path := range []*string{&o.Path, &o.Upper, &o.Work} {
			route, err := fspath.Resolve(*path)
			if err != nil {
				return err
			}
			*path = route.Real
		}
		if outer, _ := p.innermost(o.Path); !outer.showsHost() || !outer.Writable {
			return fmt.Errorf("%s has an overlay, but is not writable", o.Path)
		} else if outer.Path != o.Path {
			// Otherwise the command could rename a parent and recreate the path outside the overlay.
			p.cover(Cover{Kind: pin, Path: o.Path})
		}
		p.mounts = slices.DeleteFunc(p.mounts, func(s Step) bool { return s.Path == o.Path })
		after := slices.IndexFunc(append(p.mounts, Step{Path: "\xff"}), func(s Step) bool { return s.Path > o.Path })
		p.mounts = slices.Insert(p.mounts, after, Step{Kind: bind, Path: o.Path, Source: o.Path, Writable: true, Upper: o.Upper, Work: o.Work})
	}
	return nil
}

// newOverlay creates an overlayfs mount. It passes the directories as descriptors, because a
// path could be too long for a mount option, or contain a colon or a comma.
func newOverlay(s Step, attributes int) (int, error) {
	options := []string{"userxattr"}
	for key, path := range map[string]string{"lowerdir": s.Source, "upperdir": s.Upper, "workdir": s.Work} {
		fd, err := openNoLinks(unix.AT_FDCWD, path, unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			return -1, err
		}
		defer unix.Close(fd)
		options = append(options, fmt.Sprintf("%s=/proc/self/fd/%d", key, fd))
	}
	// Test for extended attributes now. Without them the mount succeeds, but replacing a directory fails later.
	const probe = "user.postern"
	err := errors.Join(unix.Setxattr(s.Work, probe, nil, 0), unix.Removexattr(s.Work, probe))
	fd := -1
	if err == nil {
		fd, err = newMount("overlay", attributes, options...)
	}
	if err != nil {
		return -1, fmt.Errorf("%w: %w", ErrOverlay, err)
	}
	return fd, nil
}
