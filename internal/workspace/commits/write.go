package commits

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/internal/util/textfile"
)

var errContended = errors.New("another git command is at work")

// locks are git's lock files, by the names of the files that they will replace.
type locks struct {
	*Repo
	taken map[string]bool
}

func (l locks) at(name string) (*os.Root, string) {
	p := l.place(name)
	return l.set.Host(p.Root), string(p.Path)
}

// take locks a file as git does, and writes its next content.
func (l locks) take(name string, content []byte) error {
	root, file := l.at(name)
	if err := root.MkdirAll(path.Dir(file), 0o777); err != nil {
		return err
	}
	f, err := root.OpenFile(file+".lock", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%w; if none is, remove %s.lock", errContended, textfile.Printable(l.set.Show(l.place(name))))
	} else if err != nil {
		return err
	}
	l.taken[name] = true
	_, err = f.Write(content)
	return errors.Join(err, f.Sync(), f.Close())
}

// replace puts a locked file's next content in its place.
func (l locks) replace(name string) error {
	root, file := l.at(name)
	if err := root.Rename(file+".lock", file); err != nil {
		return err
	}
	delete(l.taken, name)
	return nil
}

// remove deletes a file and the directories that become empty, except for the top ones that git needs.
func (l locks) remove(name string) error {
	root, file := l.at(name)
	if err := root.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for dir := path.Dir(name); strings.Count(strings.TrimPrefix(dir, "logs/"), "/") > 1; dir = path.Dir(dir) {
		file = path.Dir(file)
		_ = root.Remove(file)
	}
	return nil
}

func (l locks) release() {
	for name := range l.taken {
		root, file := l.at(name)
		_ = root.Remove(file + ".lock")
	}
}

// lock keeps git on the host from committing, staging or packing refs.
func (m *merge) lock() (locks, error) {
	l := locks{m.Repo, map[string]bool{}}
	if err := cmp.Or(l.take("index", m.index), l.take("HEAD", []byte(m.refs["HEAD"]+"\n")), l.take(packedRefs, m.packedLessDeleted())); err != nil {
		return l, err
	}
	now, err := m.readHost()
	if index, _ := m.set.ReadHost(m.place("index")); err == nil && (!maps.Equal(now, m.found) || !bytes.Equal(index, m.hostIndex)) {
		err = errContended
	}
	return l, err
}

func (m *merge) packedLessDeleted() (text []byte) {
	keep := true
	for line := range strings.Lines(m.found[packedRefs]) {
		// A line that starts with ^ belongs to the tag before it.
		if _, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " "); line[0] != '^' {
			keep = m.ours[name] == "" || m.refs[name] != ""
		}
		if keep {
			text = append(text, line...)
		}
	}
	return text
}

// commit writes the refs, then the index, then HEAD. If it is interrupted after any step, merging again keeps
// both sides' commits.
func (m *merge) commit() error {
	l, err := m.lock()
	defer l.release()
	if err != nil {
		return err
	}
	if string(m.packedLessDeleted()) != m.found[packedRefs] {
		if err := l.replace(packedRefs); err != nil {
			return err
		}
	}
	for name := range m.ours {
		if m.refs[name] == "" {
			if err := errors.Join(l.remove(name), l.remove("logs/"+name)); err != nil {
				return err
			}
		}
	}
	if err := m.writeStashLog(l); err != nil {
		return err
	}
	for _, name := range keys(m.refs) {
		if name != "HEAD" && m.refs[name] != m.ours[name] {
			if err := m.writeRef(l, name); err != nil {
				return err
			}
		}
	}
	if m.index != nil {
		if err := l.replace("index"); err != nil {
			return err
		}
	}
	m.appendLog(l, "HEAD", m.ours.head(), m.refs.head())
	if m.refs["HEAD"] != m.ours["HEAD"] {
		return l.replace("HEAD")
	}
	return nil
}

func (m *merge) writeRef(l locks, name string) error {
	if err := l.take(name, []byte(m.refs[name]+"\n")); err != nil {
		return err
	}
	// git update-ref and git fetch need none of the locks that were taken before.
	if now, _ := m.set.ReadHost(m.place(name)); string(now) != m.found[name] {
		return errContended
	}
	if strings.HasPrefix(name, branches) || strings.HasPrefix(name, "refs/remotes/") {
		m.appendLog(l, name, m.ours.id(name), m.refs.id(name))
	}
	return l.replace(name)
}

// appendLog adds a line to a reflog. It ignores errors, because writing the ref matters more.
func (m *merge) appendLog(l locks, name, from, to string) {
	if to == "" || to == from {
		return
	}
	root, file := l.at("logs/" + name)
	_ = root.MkdirAll(path.Dir(file), 0o777)
	if f, err := root.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_APPEND|syscall.O_NONBLOCK|platform.NoFollow, 0o666); err == nil {
		fmt.Fprintf(f, "%s %s %s\tpostern apply: run %s\n", cmp.Or(from, m.git.zero), to, m.signature(), m.set.Run)
		f.Close()
	}
}

func (m *merge) writeStashLog(l locks) error {
	if len(m.stashes) == 0 || slices.Equal(m.stashes, m.found.stashes()) {
		return nil
	}
	if err := l.take(stashLog, gitdir.FormatStash(m.stashes)); err != nil {
		return err
	}
	return l.replace(stashLog)
}
