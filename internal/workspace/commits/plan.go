package commits

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/internal/workspace/changeset"
)

const (
	maxTries   = 10
	retryDelay = 100 * time.Millisecond
)

// A Plan says how to apply some changes.
type Plan struct {
	// Files are the changes that are made file by file. The caller checks these for conflicts.
	Files []changeset.Change

	set    *changeset.Set
	repo   *Repo
	merged []changeset.Change // git's own files, if they have to be merged
	whole  bool               // every pending change to git's own files was selected
}

// isMerged reports whether a change is to one of git's files that are merged instead of copied.
func (r *Repo) isMerged(c changeset.Change) bool {
	name, ok := r.name(c.Place)
	first, _, _ := strings.Cut(name, "/")
	if !ok || c.New.Type == changeset.Link || strings.HasSuffix(name, "alternates") && first == "objects" {
		return false
	}
	return first == "objects" || first == "refs" || first == "logs" || isScratch(name) ||
		slices.Contains([]string{"HEAD", "index", packedRefs, packedRefs + ".lock", "info/refs", "gc.pid", "gc.log"}, name)
}

// Plan decides how to apply changes from set, which must be the set that r was opened with. If the host has
// not touched the repository, git's files are copied like any others. Otherwise they are merged.
func (r *Repo) Plan(set *changeset.Set, changes []changeset.Change) *Plan {
	p := &Plan{Files: changes, set: set, repo: r}
	if r == nil || !r.hasBase || !slices.ContainsFunc(changes, r.isMerged) {
		return p
	}
	all := slices.DeleteFunc(slices.Clone(set.Changes), func(c changeset.Change) bool { return !r.isMerged(c) })
	pending := set.StillPending(all)
	if !r.hostHasChanged() && set.Conflicts(pending) == nil {
		return p
	}
	p.Files, p.merged = slices.DeleteFunc(slices.Clone(changes), r.isMerged), all
	p.whole = len(changes)-len(p.Files) >= len(pending)
	return p
}

func (r *Repo) hostHasChanged() bool {
	host, err := r.readHost()
	if err != nil || !maps.Equal(host, r.base) {
		return true
	}
	was, theirs := r.base.refs(), r.run.refs()
	for name := range r.checkedOutElsewhere() {
		if was[name] != theirs[name] {
			return true
		}
	}
	// A run that repacks drops the objects that it has no use for, and the host may have staged one since.
	base, _ := os.ReadFile(filepath.Join(r.set.Dir(), baseIndex))
	index, _ := r.set.ReadHost(r.place("index"))
	return !bytes.Equal(base, index) && slices.ContainsFunc(r.set.Changes, func(c changeset.Change) bool {
		name, _ := r.name(c.Place)
		return strings.HasPrefix(name, "objects/") && c.New.Type == ""
	})
}

// Apply makes the changes on the host, after which the set no longer holds them. It returns
// what the user should know about the merge. After an error, it can be done again.
func (p *Plan) Apply() (notes []string, err error) {
	if p.merged == nil {
		return nil, p.set.Apply(p.Files)
	}
	r := p.repo
	if !p.whole {
		return nil, fmt.Errorf("the repository has changed on the host, so git's own files can only be applied together: name %s", r.set.Show(r.common))
	}
	m, err := r.merge()
	if err != nil {
		return nil, err
	}
	// The objects come first, so that no ref ever names one that is missing.
	for _, changes := range [][]changeset.Change{r.newObjects(), p.Files} {
		if err := r.set.Write(changes); err != nil {
			return nil, err
		}
	}
	// An editor that notices the new files runs git status, which locks and rewrites the index.
	for tries := 1; ; tries++ {
		if err = m.commit(); !errors.Is(err, errContended) || tries == maxTries {
			break
		}
		time.Sleep(retryDelay)
		if m, err = r.merge(); err != nil {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	r.set.Sync()
	return m.notes, r.set.Release(slices.Concat(p.Files, p.merged))
}

var objectName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([0-9a-f]{2}/[0-9a-f]{38,62}|pack/pack-[0-9a-f]+\.(pack|idx|rev|mtimes|promisor))$`)
})

// newObjects returns the run's object files that the host lacks. It searches the set's tree instead of its
// changes, because the host may have pruned objects that it still had when the run ended.
func (r *Repo) newObjects() (changes []changeset.Change) {
	dir := r.heldPath("objects")
	_ = filepath.WalkDir(dir, func(file string, d fs.DirEntry, err error) error {
		name := strings.TrimPrefix(file, dir+"/")
		if err != nil || !d.Type().IsRegular() || !objectName().MatchString(name) {
			return nil //nolint:nilerr // Seal has made all of it readable
		}
		// git touches a pack that has an object that it was about to write, and the overlay then copies the pack alone.
		_, idxErr := os.Lstat(strings.TrimSuffix(file, path.Ext(name)) + ".idx")
		if p := r.place("objects/" + name); !r.onHost(p) && (path.Ext(name) == "" || idxErr == nil) {
			changes = append(changes, changeset.Change{Place: p, New: changeset.Entry{Type: changeset.File, Mode: 0o444}})
		}
		return nil
	})
	return changes
}
