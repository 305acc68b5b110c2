package snapshot

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/format/gitdir"
)

var errChanged = errors.New("the repository has changed since the plan was made; undo again")

// Apply carries out the plan. It writes objects before the refs that need them, and saves
// a ref before it moves it, so nothing is lost if it is interrupted and run again.
func (p *Plan) Apply() error {
	for _, r := range p.repairs {
		if !r.hasSteps() {
			continue
		}
		if err := r.apply(); errors.Is(err, errIrregular) || errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("%w; move it away, and undo again", err)
		} else if err != nil {
			return err
		}
	}
	return p.store.addRun(Run{ID: p.Run.ID, Time: time.Now(), Outcome: undone, snapshot: p.Run.snapshot})
}

func (r *repair) apply() error {
	var scan scanner
	if again := scan.scanOne(r.then.Dir); scan.err != nil {
		return scan.err
	} else if !maps.Equal(again.Refs, r.now.Refs) || !slices.Equal(again.Stash, r.now.Stash) || !maps.Equal(again.Checkouts, r.now.Checkouts) {
		return errChanged
	}
	d, err := openDir(r.then.Dir, true)
	if err != nil {
		return err
	}
	defer d.close()
	// HEAD comes last: while it is missing, the next undo knows that this one did not finish.
	for _, step := range []func(dir) error{r.writeObjects, r.writeConfig, r.writeRefs, r.writeIndexes, r.writeHeads} {
		if err := step(d); err != nil {
			return err
		}
	}
	return nil
}

func (r *repair) writeObjects(d dir) error {
	for _, name := range []string{"objects/pack", "refs"} {
		sub, err := d.sub(name, true)
		if err != nil {
			return err
		}
		sub.close()
	}
	for _, f := range r.objects {
		file, err := f.open()
		if err != nil {
			return err
		}
		err = d.write("objects/"+f.Name, 0o444, func() (io.Reader, error) { return file, nil })
		if file.Close(); err != nil {
			return err
		}
	}
	r.removeCaches(d)
	if slices.Equal(r.shallow, r.now.Shallow) {
		return nil
	} else if len(r.shallow) == 0 {
		return d.root.Remove("shallow")
	}
	return d.writeFile("shallow", []byte(gitdir.Revisions(slices.Compact(slices.Sorted(slices.Values(r.shallow))))))
}

// removeCaches removes the indexes that git derives from the objects, if what damaged the objects may have damaged them too.
func (r *repair) removeCaches(d dir) {
	if len(r.damaged) == 0 {
		return
	}
	caches := []string{"info/commit-graph", "info/commit-graphs/commit-graph-chain", "pack/multi-pack-index"}
	for name := range r.damaged {
		if stem, ok := strings.CutSuffix(name, ".pack"); ok {
			caches = append(caches, stem+".rev", stem+".bitmap")
		}
	}
	for _, name := range caches {
		if parent, err := d.sub(path.Join("objects", path.Dir(name)), false); err == nil {
			_ = parent.root.Remove(path.Base(name))
			parent.close()
		}
	}
}

func (r *repair) writeConfig(d dir) error {
	if r.config.added == nil {
		return nil
	}
	// The settings may hold a password, and their old mode is not known.
	return d.write("config", 0o600, func() (io.Reader, error) {
		text, err := d.read("config", maxConfig)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
			text = append(text, '\n')
		}
		return bytes.NewReader(append(text, gitconfig.Format(r.config.added)...)), nil
	})
}

// usesReftable reports how the repository stores its refs once its settings are restored.
func (r *repair) usesReftable() bool {
	return r.now.usesReftable() || r.now.Config == nil && r.then.usesReftable()
}

func (r *repair) writeRefs(d dir) error {
	var saves []refUpdate
	for _, u := range r.refs {
		if u.savedAs != "" {
			saves = append(saves, refUpdate{name: u.savedAs, value: u.old})
		}
	}
	return r.updateRefs(d, append(saves, r.refs...), r.newStash())
}

// newStash returns the snapshot's entries in their order, with those made since on top. It returns nil if no entry comes back.
func (r *repair) newStash() (stash []gitdir.StashEntry) {
	if r.stash == nil {
		return nil
	}
	for _, e := range r.then.Stash {
		if hasEntry(r.stash, e.ID) || hasEntry(r.now.Stash, e.ID) {
			stash = append(stash, e)
		}
	}
	for _, e := range r.now.Stash {
		if !hasEntry(r.then.Stash, e.ID) && r.merged.existing([]string{e.ID}) != nil {
			stash = append(stash, e)
		}
	}
	return stash
}

// updateRefs sets refs in their order, and then replaces the stash unless it is nil.
func (r *repair) updateRefs(d dir, updates []refUpdate, stash []gitdir.StashEntry) error {
	if r.usesReftable() {
		return r.updateReftable(d, updates, stash)
	}
	for _, u := range updates {
		if err := writeRef(d, u, func() error { return nil }); err != nil {
			return err
		}
	}
	if stash == nil {
		return nil
	}
	top := refUpdate{name: stashRef, value: stash[len(stash)-1].ID}
	if n := len(r.now.Stash); n > 0 {
		top.old = r.now.Stash[n-1].ID
	}
	return writeRef(d, top, func() error { return d.writeFile("logs/"+stashRef, gitdir.FormatStash(stash)) })
}

// writeRef writes a loose ref unless git has just moved it. It calls locked while it holds the ref's lock.
func writeRef(d dir, u refUpdate, locked func() error) error {
	return d.write(u.name, 0o666, func() (io.Reader, error) {
		text, _ := d.read(u.name, maxSmallFile)
		if now := strings.TrimSpace(string(text)); gitdir.IsRefValue(now) && now != u.old {
			return nil, errChanged
		}
		return strings.NewReader(u.value + "\n"), locked()
	})
}

// writeIndexes gives a checkout whose index is gone one that matches its HEAD, or git would show every file as deleted.
func (r *repair) writeIndexes(d dir) error {
	for key, commit := range r.indexes {
		if _, err := r.merged.run("", "read-tree", commit); err != nil {
			return err
		}
		index, err := r.merged.readFile("index")
		if err != nil {
			return err
		}
		if err := d.writeFile(path.Join(key, "index"), index); err != nil {
			return err
		}
	}
	return nil
}

func (r *repair) writeHeads(d dir) error {
	for _, key := range slices.Backward(sortedKeys(r.heads)) {
		if err := r.writeHead(d, key); err != nil {
			return err
		}
	}
	return nil
}

func (r *repair) writeHead(gitDir dir, key string) error {
	d, err := gitDir.sub(key, true)
	if err != nil {
		return err
	}
	defer d.close()
	c := r.heads[key]
	if key != mainCheckout {
		if err := errors.Join(d.writeFile("commondir", []byte("../..\n")), d.writeFile("gitdir", []byte(c.Pointer+"\n"))); err != nil {
			return err
		}
	}
	if err := r.updateRefs(d, []refUpdate{{name: "HEAD", value: c.Head, old: r.now.Checkouts[key].Head}}, nil); err != nil || !r.usesReftable() {
		return err
	}
	// With reftable, this file only marks the directory as a repository.
	return d.writeFile("HEAD", []byte(gitdir.Symbolic+"refs/heads/.invalid\n"))
}
