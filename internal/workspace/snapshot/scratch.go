package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/gitdir"
)

// A scratch is an empty repository in the store, in which git can read a workspace's
// objects with none of the settings or hooks that a sandbox could have written.
type scratch struct {
	gitdir.Isolated
	ctx context.Context
	// partial says that a remote has promised the trees and files that are missing.
	partial bool
}

// newScratch makes one with the object format and the shallow commits of r.
func (s Store) newScratch(ctx context.Context, r *repository) (*scratch, error) {
	program, ok := s.Git()
	if !ok {
		return nil, errors.New("git is not on PATH, outside the places that a sandbox can write to")
	}
	dir, err := os.MkdirTemp(s.path(scratchDir), "")
	if err != nil {
		return nil, err
	}
	g := &scratch{ctx: ctx, Isolated: gitdir.Isolated{Program: program, Dir: dir, Objects: filepath.Join(dir, "objects")}}
	g.partial = slices.ContainsFunc(r.Objects, func(f objectFile) bool { return strings.HasSuffix(f.Name, ".promisor") })
	if err := errors.Join(g.Init(r.usesSHA256()), os.Mkdir(g.Objects, 0o700), g.writeFile("shallow", gitdir.Revisions(r.Shallow))); err != nil {
		g.remove()
		return nil, err
	}
	return g, nil
}

func (g *scratch) remove() { os.RemoveAll(g.Dir) }

func (g *scratch) writeFile(name, text string) error {
	return os.WriteFile(filepath.Join(g.Dir, name), []byte(text), 0o600)
}

func (g *scratch) readFile(name string) ([]byte, error) {
	return os.ReadFile(filepath.Join(g.Dir, name))
}

// link lets git read some object files. Of two files with one name, the first counts.
func (g *scratch) link(files []objectFile) error {
	for _, f := range files {
		name := filepath.Join(g.Objects, f.Name)
		err := os.Symlink(f.path, name)
		if errors.Is(err, fs.ErrNotExist) {
			err = errors.Join(os.Mkdir(filepath.Dir(name), 0o700), os.Symlink(f.path, name))
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

func (g *scratch) run(input string, args ...string) (string, error) {
	return g.Run(g.ctx, nil, input, args...)
}

// reaches reports whether each of ids exists, and is one of tips or an ancestor of one.
func (g *scratch) reaches(tips, ids []string) bool {
	out, err := g.run(gitdir.Revisions(ids, tips...), "rev-list", "--max-count=1", "--stdin")
	return err == nil && out == ""
}

// lostCommits reports whether some of the user's commits in then are missing or unreachable in now.
func (g *scratch) lostCommits(then, now *repository) bool {
	had, has := then.tips(isUserRef), now.tips(anyRef)
	var gone, added []string
	for id := range had {
		if !has[id] {
			gone = append(gone, id)
		}
	}
	known := then.tips(anyRef)
	for id := range has {
		if !known[id] {
			added = append(added, id)
		}
	}
	// Asking for HEAD's commit shows whether the objects were deleted from under the refs.
	if head := then.resolve(then.Checkouts[mainCheckout].Head); has[head] {
		gone, added = append(gone, head), append(added, head)
	}
	// The first check is enough after ordinary commits, and its cost does not grow with the number of refs.
	return gone != nil && !g.reaches(added, gone) && !g.reaches(g.existing(sortedKeys(has)), gone)
}

// existing returns the ids whose objects git can find.
func (g *scratch) existing(ids []string) (found []string) {
	out, _ := g.run(gitdir.Revisions(ids), "cat-file", "--batch-check=%(objectname)")
	for line := range strings.Lines(out) {
		if id := strings.TrimSpace(line); gitdir.IsID(id) {
			found = append(found, id)
		}
	}
	return found
}

// isComplete reports whether every commit, tree and file that ids lead to is there.
func (g *scratch) isComplete(ids []string) bool {
	args := []string{"rev-list", "--objects", "--quiet", "--stdin"}
	if g.partial {
		if len(g.existing(ids)) < len(ids) {
			return false
		}
		args = append(args, "--missing=allow-any")
	}
	_, err := g.run(gitdir.Revisions(ids), args...)
	return err == nil
}

// incomplete returns the ids that are not complete. It halves the list, as most often all of them are.
func (g *scratch) incomplete(ids []string) []string {
	if len(ids) == 0 || g.isComplete(ids) {
		return nil
	} else if len(ids) == 1 {
		return ids
	}
	return slices.Concat(g.incomplete(ids[:len(ids)/2]), g.incomplete(ids[len(ids)/2:]))
}

// subjects returns the first line of the message of each commit among ids.
func (g *scratch) subjects(ids []string) map[string]string {
	subjects := map[string]string{}
	out, _ := g.run(gitdir.Revisions(ids), "rev-list", "--no-walk", "--ignore-missing", "--format=oneline", "--stdin")
	for line := range strings.Lines(out) {
		id, subject, _ := strings.Cut(strings.TrimSpace(line), " ")
		subjects[id] = subject
	}
	return subjects
}
