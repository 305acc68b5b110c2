package snapshot

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/util/textfile"
)

// savedRefs is where an undo keeps what the refs named before it moved them.
const savedRefs = "refs/before-undo/"

// A repair is the part of a plan for one repository.
type repair struct {
	store     Store
	then, now *repository
	scratches []*scratch

	// compare sets these.
	present *scratch        // has the objects that the repository has now
	damaged map[string]bool // the names of object files that were overwritten
	broken  bool            // the repository lacks objects that the snapshot's refs need

	// plan sets these.
	merged       *scratch // has the objects that the repository will have
	objects      []objectFile
	shallow      []string
	config       configRepair
	refs         []refUpdate
	stash        []gitdir.StashEntry // the entries that come back
	heads        map[string]checkout // the checkouts whose HEAD comes back
	indexes      map[string]string   // the checkouts that get a new index, and its commit
	unrestorable []string
	subjects     map[string]string
}

// A refUpdate gives a ref the value that the snapshot has.
type refUpdate struct {
	name, value string
	origin      string // the ref's name in the snapshot, which differs if that name can't be used
	old         string // its value now, if it has one
	savedAs     string // the ref that keeps old reachable
}

func (r *repair) newScratch(ctx context.Context) (*scratch, error) {
	g, err := r.store.newScratch(ctx, r.then)
	if err == nil {
		r.scratches = append(r.scratches, g)
	}
	return g, err
}

// compare reads the repository as it is now. git gets links to its regular files only, so no pipe can make it wait.
func (r *repair) compare(ctx context.Context) (err error) {
	scan := scanner{withObjects: true}
	if r.now = scan.scanOne(r.then.Dir); scan.err != nil {
		return scan.err
	}
	if r.now.Config != nil && r.now.usesSHA256() != r.then.usesSHA256() {
		return fmt.Errorf("%s now has another object format; move it away, and undo again", r.then.Dir)
	}
	kept := map[string]objectFile{}
	for _, f := range r.then.Objects {
		kept[f.Name] = f
	}
	r.damaged = map[string]bool{}
	for _, f := range r.now.Objects {
		if k, ok := kept[f.Name]; ok && isDamaged(k, f) {
			r.damaged[f.Name] = true
		}
		delete(kept, f.Name)
	}
	if r.present, err = r.newScratch(ctx); err != nil {
		return err
	} else if err = r.present.link(r.usableObjects()); err != nil {
		return err
	}
	r.broken = len(r.damaged) > 0 || r.now.Checkouts[mainCheckout].Head == "" ||
		(len(kept) > 0 || !slices.Equal(r.then.Alternates, r.now.Alternates)) && !r.present.isComplete(sortedKeys(r.then.tips(anyRef)))
	return ctx.Err()
}

// usableObjects returns the repository's undamaged object files, and those that it borrows.
func (r *repair) usableObjects() []objectFile {
	files := slices.DeleteFunc(slices.Clone(r.now.Objects), func(f objectFile) bool { return r.damaged[f.Name] })
	var scan scanner
	for _, name := range r.now.Alternates {
		name, _ = filepath.EvalSymlinks(name)
		if d, err := openDir(name, false); err == nil {
			files = append(files, scan.listObjects(d, ".")...)
			d.close()
		}
	}
	return files
}

func (r *repair) hasLoss() bool {
	return len(r.then.tips(isUserRef)) > 0 && (r.broken && !r.hasOnlyLostOthers() || r.present.lostCommits(r.then, r.now))
}

// hasOnlyLostOthers reports whether the user's own work is intact and only other objects are gone, as after a
// stale remote-tracking branch was pruned.
func (r *repair) hasOnlyLostOthers() bool {
	return len(r.damaged) == 0 && r.now.Checkouts[mainCheckout].Head != "" && r.present.isComplete(sortedKeys(r.then.tips(isUserRef)))
}

func (r *repair) hasChange() bool {
	for name, value := range r.then.Refs {
		if isUserRef(name) && r.now.Refs[name] != value {
			return true
		}
	}
	return r.missingStash() != nil || r.hasLoss()
}

func (r *repair) hasSteps() bool {
	return len(r.objects)+len(r.config.added)+len(r.refs)+len(r.stash)+len(r.heads)+len(r.indexes) > 0
}

// plan verifies the snapshot's objects, and works out each step. saved begins the names of the refs that it saves.
func (r *repair) plan(run, saved string) error {
	if !r.broken && !r.hasChange() {
		return nil
	}
	if err := r.planObjects(); err != nil {
		return err
	}
	// Sorting out the missing tips first saves many starts of git if much is lost.
	complete := map[string]bool{}
	found := r.merged.existing(sortedKeys(r.then.tips(anyRef)))
	for _, id := range found {
		complete[id] = true
	}
	for _, id := range r.merged.incomplete(found) {
		delete(complete, id)
	}
	if r.broken {
		r.config = planConfig(r.then, r.now)
	}
	r.planRefs(run, saved, complete)
	for _, e := range r.missingStash() {
		if complete[e.ID] {
			r.stash = append(r.stash, e)
		} else {
			r.unrestorable = append(r.unrestorable, "the stash entry "+e.Message)
		}
	}
	r.planCheckouts(run, complete)
	var shown []string
	for _, u := range r.refs {
		if isUserRef(u.name) {
			shown = append(shown, u.value, u.old)
		}
	}
	r.subjects = r.merged.subjects(slices.DeleteFunc(shown, func(value string) bool { return !gitdir.IsID(value) }))
	return r.merged.ctx.Err()
}

func (r *repair) planObjects() (err error) {
	if r.merged, err = r.newScratch(r.present.ctx); err != nil {
		return err
	}
	sound, err := r.merged.soundFiles(r.then.Objects)
	if err != nil {
		return err
	}
	isSound, has := map[string]bool{}, map[string]bool{}
	for _, f := range sound {
		isSound[f.Name] = true
	}
	// A hard link shares the damage, so such a file is of no use in the repository either.
	for _, f := range r.then.Objects {
		if info, err := os.Lstat(f.path); err == nil && !isSound[f.Name] && inodeOf(info) == f.Inode {
			r.damaged[f.Name] = true
		}
	}
	usable := r.usableObjects()
	for _, f := range usable {
		has[f.Name] = true
	}
	if r.broken {
		r.objects = slices.DeleteFunc(slices.Clone(sound), func(f objectFile) bool { return has[f.Name] })
	}
	if err := r.merged.link(slices.Concat(sound, usable)); err != nil {
		return err
	}
	// A commit stays shallow only if its parents are still missing.
	r.shallow = r.now.Shallow
	if r.broken {
		r.shallow = slices.Concat(r.then.Shallow, r.merged.incomplete(r.now.Shallow))
	}
	return nil
}

// planRefs restores the user's refs. It restores others only along with lost objects, and never moves them.
func (r *repair) planRefs(run, saved string, complete map[string]bool) {
	taken := sortedKeys(r.now.Refs)
	for slices.ContainsFunc(taken, func(name string) bool { return strings.HasPrefix(name, saved+"/") }) {
		saved += "a"
	}
	for _, name := range sortedKeys(r.then.Refs) {
		u := refUpdate{name: name, origin: name, value: r.then.Refs[name], old: r.now.Refs[name]}
		if !isUserRef(name) && (!r.broken || u.old != "" || r.clashes(taken, name)) {
			continue
		}
		if gitdir.IsID(u.value) && !complete[u.value] {
			if isUserRef(name) {
				r.unrestorable = append(r.unrestorable, describeRef(name))
			}
			continue
		}
		if r.clashes(taken, name) {
			parts := strings.SplitN(name, "/", 3)
			u.name = path.Join(parts[0], parts[1], strings.ReplaceAll(parts[2], "/", "-")+"-"+run)
			u.old = r.now.Refs[u.name]
		}
		if u.old == u.value {
			continue
		}
		// A ref to a missing object would break git's commands.
		if gitdir.IsID(u.old) && r.merged.existing([]string{u.old}) != nil {
			u.savedAs = saved + strings.TrimPrefix(u.name, "refs")
		}
		r.refs = append(r.refs, u)
	}
}

// clashes reports whether git can't have a ref beside those that are there, as with "a" and "a/b". taken is their sorted names.
func (r *repair) clashes(taken []string, name string) bool {
	for parent := path.Dir(name); parent != "."; parent = path.Dir(parent) {
		if r.now.Refs[parent] != "" {
			return true
		}
	}
	i, _ := slices.BinarySearch(taken, name+"/")
	return i < len(taken) && strings.HasPrefix(taken[i], name+"/")
}

func (r *repair) missingStash() (missing []gitdir.StashEntry) {
	for _, e := range r.then.Stash {
		if !hasEntry(r.now.Stash, e.ID) {
			missing = append(missing, e)
		}
	}
	return missing
}

func hasEntry(stash []gitdir.StashEntry, id string) bool {
	return slices.ContainsFunc(stash, func(e gitdir.StashEntry) bool { return e.ID == id })
}

// planCheckouts restores missing HEADs and indexes. It leaves a HEAD alone if it leads to a commit, because
// the work tree's files belong to that commit.
func (r *repair) planCheckouts(run string, complete map[string]bool) {
	after := newRepository(r.then.Dir)
	maps.Copy(after.Refs, r.now.Refs)
	maps.Copy(after.Checkouts, r.now.Checkouts)
	for _, u := range r.refs {
		after.Refs[u.name] = u.value
	}
	r.heads, r.indexes = map[string]checkout{}, map[string]string{}
	for _, key := range sortedKeys(r.then.Checkouts) {
		then, now := r.then.Checkouts[key], r.now.Checkouts[key]
		if gitdir.IsID(then.Head) && !complete[then.Head] {
			r.unrestorable = append(r.unrestorable, "the detached HEAD "+abbreviate(then.Head))
			then.Head = gitdir.Symbolic + "refs/heads/detached-" + run
		}
		if key == mainCheckout || r.pointsBack(key, then.Pointer) {
			if then.Head != "" && then.Head != now.Head && (now.Head == "" || after.resolve(now.Head) == "" && r.broken) {
				r.heads[key], after.Checkouts[key] = then, then
			}
			if id := after.resolve(after.Checkouts[key].Head); then.HasIndex && !now.HasIndex && id != "" && r.merged.isComplete([]string{id}) {
				r.indexes[key] = id
			}
		}
		if gitdir.IsID(then.Head) && !r.merged.reaches(r.merged.existing(sortedKeys(after.tips(anyRef))), []string{then.Head}) {
			name := "refs/heads/detached-" + abbreviate(then.Head)
			if after.Refs[name] == "" {
				after.Refs[name] = then.Head
				r.refs = append(r.refs, refUpdate{name: name, origin: "HEAD", value: then.Head})
			}
		}
	}
}

// pointsBack reports whether the .git file of a linked worktree names its directory in this repository. The
// snapshot's record of the worktree is trusted only then, because a sandbox could have written it.
func (r *repair) pointsBack(key, pointer string) bool {
	record := filepath.Join(r.then.Dir, key)
	return pointsTo(absolute(record, pointer), record)
}

// A configRepair is what is appended to a repository's settings.
type configRepair struct {
	added []gitconfig.Setting
	// omitted are the keys that could run a program. The snapshot can't tell whether a sandbox wrote them.
	omitted []string
}

// planConfig restores all the settings if the file is gone. If git init has written a new one, it restores
// only the remotes and branches.
func planConfig(then, now *repository) (c configRepair) {
	isRemote := func(s gitconfig.Setting) bool { return s.Section == "remote" && s.Subsection != "" }
	if slices.ContainsFunc(now.Config, isRemote) {
		return c
	}
	for _, s := range then.Config {
		switch {
		case now.Config != nil && (!isRemote(s) && s.Section != "branch" || slices.Contains(now.Config, s)):
		case s.Inert() || s.Key() == "core.worktree" && ownsWorkTree(then.Dir, s.Value):
			c.added = append(c.added, s)
		case !slices.Contains(c.omitted, s.Key()):
			c.omitted = append(c.omitted, s.Key())
		}
	}
	return c
}

// ownsWorkTree reports whether a submodule's work tree has a .git file that names gitDir.
func ownsWorkTree(gitDir, workTree string) bool {
	return pointsTo(filepath.Join(absolute(gitDir, workTree), ".git"), gitDir)
}

// pointsTo reports whether a .git file names gitDir.
func pointsTo(pointer, gitDir string) bool {
	text, _ := textfile.Read(pointer, maxSmallFile)
	target, ok := strings.CutPrefix(strings.TrimSpace(string(text)), "gitdir: ")
	return ok && absolute(filepath.Dir(pointer), target) == gitDir
}
