//go:build linux

package rootfs

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/sandbox/internal/lockdown"
)

// lateMark begins the dummy content of a late file while the plan is made. Paths with the
// same content share one file.
const lateMark = "\x00late "

// markLate adds the late files to Files, with dummy contents.
func (p *planner) markLate() {
	if p.Files = maps.Clone(p.Files); p.Files == nil {
		p.Files = map[string][]byte{}
	}
	for n, paths := range p.Late {
		for _, path := range paths {
			if _, given := p.Files[path]; !given {
				p.Files[path] = []byte(lateMark + strconv.Itoa(n))
			}
		}
	}
}

// listLateFiles replaces the dummy contents with entries in Plan.Late.
func (p *planner) listLateFiles() {
	for i, s := range p.plan.Steps {
		if number, ok := bytes.CutPrefix(s.Data, []byte(lateMark)); ok {
			if n, err := strconv.Atoi(string(number)); err == nil && n >= 0 && n < len(p.Late) {
				p.plan.Steps[i].Data, p.plan.Late = nil, append(p.plan.Late, LateFile{s.Path, n, p.grantsFor(s.Data)})
			}
		}
	}
}

// grantsFor returns the indexes of the grants that root gets only because a file has this content.
func (p *planner) grantsFor(content []byte) (found []int) {
	if p.Superuser == nil || !slices.ContainsFunc(p.mounts, func(m Step) bool { return m.Path == "/etc" && !m.Writable }) {
		return nil
	}
	for path, data := range p.Files {
		// If the path is granted for another reason too, it has a second entry, which stays.
		if i := slices.Index(p.plan.Grants, lockdown.Grant{Path: path, Access: lockdown.Read}); i >= 0 && bytes.Equal(data, content) {
			found = append(found, i)
		}
	}
	return found
}

// A LateFile is created empty, and gets its content once the rest of the root is built.
type LateFile struct {
	Path    string
	Content int   // its index in Spec.Late
	Grants  []int // the indexes in Plan.Grants of the rules that exist only for this file
}

// Fill calls read once for each late file, to write its content. A file that stays empty is
// removed, and replaces nothing. Its grants are also cleared in the caller's Plan, because
// they would otherwise open the host's file at that path.
func (r *Root) Fill(read func(io.Writer) (int64, error)) error {
	for _, late := range r.plan.Late {
		fd, err := openNoLinks(r.fd, "."+late.Path, unix.O_WRONLY)
		if err != nil {
			return &os.PathError{Op: "open", Path: late.Path, Err: err}
		}
		f := os.NewFile(uintptr(fd), late.Path)
		size, err := read(f)
		if err = errors.Join(err, f.Close()); err == nil && size == 0 {
			r.plan.Covers = slices.DeleteFunc(r.plan.Covers, func(c Cover) bool { return c.Source == late.Path })
			for _, i := range late.Grants {
				r.plan.Grants[i] = lockdown.Grant{}
			}
			err = unix.Unlinkat(r.fd, "."+late.Path, 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
