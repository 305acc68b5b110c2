package commits

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/changeset"
)

const (
	packedRefs = "packed-refs"
	stashRef   = "refs/stash"
	stashLog   = "logs/refs/stash"
	branches   = "refs/heads/"
)

// operations are the files that git keeps while a merge, a rebase or the like is in progress.
var operations = []string{"MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_START", "rebase-merge", "rebase-apply", "sequencer"}

// isScratch reports whether a file only holds leftovers from git's last command.
func isScratch(name string) bool {
	return slices.Contains([]string{"COMMIT_EDITMSG", "TAG_EDITMSG", "ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "REBASE_HEAD", "index.lock", "HEAD.lock"}, name) ||
		strings.HasPrefix(name, "sharedindex.")
}

// A state maps the names of the files that hold a repository's refs and stashes to their content.
type state map[string]string

func isState(name string) bool {
	return name == "HEAD" || name == packedRefs || name == stashLog || gitdir.IsRefName(name)
}

func (r *Repo) readHost() (state, error) {
	names := []string{"HEAD", stashLog}
	var walk func(dir string) error
	walk = func(dir string) error {
		p := r.place(dir)
		f, err := r.set.Host(p.Root).OpenFile(string(p.Path), os.O_RDONLY|platform.Directory, 0)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		entries, err := f.ReadDir(-1)
		f.Close()
		for _, e := range entries {
			if name := path.Join(dir, e.Name()); e.IsDir() {
				err = errors.Join(err, walk(name))
			} else if gitdir.IsRefName(name) {
				names = append(names, name)
			}
		}
		return err
	}
	if err := walk("refs"); err != nil {
		return nil, err
	}
	s := state{}
	// git packs a ref before it removes the loose file, so this order misses none.
	for _, name := range append(names, packedRefs) {
		if data, err := r.set.ReadHost(r.place(name)); err == nil {
			s[name] = string(data)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return s, nil
}

// withChanges returns the run's state.
func (r *Repo) withChanges(base state) state {
	s, written := maps.Clone(base), map[string]bool{}
	for _, c := range r.set.Changes {
		if name, ok := r.name(c.Place); ok && isState(name) {
			delete(s, name)
			if data, err := r.set.ReadApplied(c.Place); err == nil && c.New.Type == changeset.File {
				s[name], written[name] = string(data), true
			}
		}
	}
	// If both sides packed a ref, the set has no record that the run removed the loose file.
	before := base.packed()
	for name, id := range s.packed() {
		if id != before[name] && !written[name] {
			delete(s, name)
		}
	}
	return s
}

func (s state) encode() (data []byte) {
	for name, content := range s {
		data = fmt.Appendf(data, "%s %q\n", name, content)
	}
	return data
}

func decodeState(data []byte) state {
	s := state{}
	for line := range strings.Lines(string(data)) {
		name, quoted, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		s[name], _ = strconv.Unquote(quoted)
	}
	return s
}

// refs maps HEAD and the refs to their values. A value is an object's id, or "ref: " and the name of a ref.
type refs map[string]string

func (s state) packed() refs {
	found := refs(gitdir.ParsePackedRefs(s[packedRefs]))
	maps.DeleteFunc(found, func(name, _ string) bool { return !gitdir.IsRefName(name) })
	return found
}

// refs returns the valid refs only, so their names and values are safe in paths and in git's arguments.
func (s state) refs() refs {
	found := s.packed()
	for name, content := range s {
		if value := strings.TrimSpace(content); (name == "HEAD" || gitdir.IsRefName(name)) && gitdir.IsRefValue(value) {
			found[name] = value
		}
	}
	return found
}

// branch returns the ref that is checked out, which is HEAD itself if that is detached.
func (r refs) branch() string {
	if name, ok := strings.CutPrefix(r["HEAD"], gitdir.Symbolic); ok {
		return name
	}
	return "HEAD"
}

// head returns the commit that is checked out, or nothing on a branch that has none yet.
func (r refs) head() string { return r.id(r.branch()) }

func (r refs) id(name string) string {
	if gitdir.IsID(r[name]) {
		return r[name]
	}
	return ""
}

func (r refs) ids() []string {
	return slices.DeleteFunc(slices.Collect(maps.Values(r)), func(value string) bool { return !gitdir.IsID(value) })
}

func (s state) stashes() []gitdir.StashEntry { return gitdir.ParseStash(s[stashLog]) }

// newStashes returns the stash entries that the run created.
func (r *Repo) newStashes(host state) []gitdir.StashEntry {
	had := slices.Concat(r.base.stashes(), host.stashes())
	return slices.DeleteFunc(r.run.stashes(), func(s gitdir.StashEntry) bool { return slices.Contains(had, s) })
}

// keys returns, in order, the keys that any of the maps has.
func keys[M ~map[string]string](all ...M) (names []string) {
	for _, m := range all {
		names = slices.AppendSeq(names, maps.Keys(m))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// short returns a ref's name as people write it, safe for a terminal.
func short(name string) string {
	for _, prefix := range []string{branches, "refs/tags/", "refs/remotes/"} {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			return textfile.Printable(rest)
		}
	}
	return textfile.Printable(name)
}
