package commits

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/workspace/changeset"
)

// A Commit is a commit that only the run has. Its message comes from the sandbox, and is not safe for a
// terminal.
type Commit struct {
	ID, Message string
}

// A Branch describes what the run did to a branch, a detached HEAD or the stash.
type Branch struct {
	Name             string // safe for a terminal
	Created, Deleted bool
	Commits          []Commit // the newest first
	// Dropped is how many commits the run removed from the branch.
	Dropped int
}

// A History describes what a list of changes does to the repository's history.
type History struct {
	Branches []Branch
	// Files holds the paths, relative to the checkout, that the commits touch.
	Files map[string]bool
}

// Count returns the number of commits. One that is on several branches counts once.
func (h History) Count() int {
	seen := map[string]bool{}
	for _, b := range h.Branches {
		for _, c := range b.Commits {
			seen[c.ID] = true
		}
	}
	return len(seen)
}

// History lists the commits that changes would bring to the host.
func (r *Repo) History(changes []changeset.Change) (History, error) {
	h := History{Files: map[string]bool{}}
	if r == nil {
		return h, nil
	}
	host, err := r.readHost()
	if err != nil {
		return h, err
	}
	chosen := map[string]bool{}
	for _, c := range changes {
		name, _ := r.name(c.Place)
		chosen[name] = true
	}
	g, base, run := r.newGit(), r.base.refs(), r.run.refs()
	known, tips := slices.Concat(base.ids(), host.refs().ids()), []string(nil)
	for _, name := range keys(base, run) {
		was, is := base.id(name), run.id(name)
		if was == is || !chosen[name] && !chosen[packedRefs] || !strings.HasPrefix(name, branches) && (name != "HEAD" || is == "") {
			continue
		}
		b := Branch{Name: short(name), Created: was == "" && name != "HEAD", Deleted: is == ""}
		if is != "" {
			b.Commits, tips = g.log(gitdir.Revisions([]string{is}, known...)), append(tips, is)
		}
		if was != "" && is != "" && name != "HEAD" {
			b.Dropped = len(g.log(gitdir.Revisions([]string{was}, is)))
		}
		h.Branches = append(h.Branches, b)
	}
	if stashes := r.newStashes(host); len(stashes) > 0 && chosen[stashLog] {
		b := Branch{Name: "the stash"}
		for _, s := range slices.Backward(stashes) {
			b.Commits = append(b.Commits, Commit{s.ID, s.Message})
		}
		h.Branches = append(h.Branches, b)
	}
	if tips == nil {
		return h, nil
	}
	commits := g.run(gitdir.Revisions(tips, known...), "rev-list", "--ignore-missing", "--stdin")
	for path := range strings.SplitSeq(g.run(commits+"\n", "diff-tree", "--stdin", "--root", "-r", "-c", "-z", "--no-commit-id", "--name-only"), "\x00") {
		h.Files[path] = true
	}
	return h, g.err
}

func (g *git) log(revs string) (commits []Commit) {
	for record := range strings.SplitSeq(g.run(revs, "log", "-z", "--format=%H %B", "--ignore-missing", "--stdin"), "\x00") {
		if id, message, _ := strings.Cut(record, " "); gitdir.IsID(id) {
			commits = append(commits, Commit{id, strings.TrimSpace(message)})
		}
	}
	return commits
}
