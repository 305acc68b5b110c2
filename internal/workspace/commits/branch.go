package commits

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/format/gitdir"
)

// mergeBranch joins the commits of a branch that both sides have moved.
func (m *merge) mergeBranch(name string) {
	g, was, ours, theirs := m.git, m.was.id(name), m.ours[name], m.theirs[name]
	hostGrew, runGrew := g.contains(ours, was), g.contains(theirs, was)
	switch {
	case g.contains(ours, theirs) && runGrew:
		return
	case g.contains(ours, theirs):
		m.note("%s is kept as it is: the run took commits off it, and you have built on them since", short(name))
		return
	case g.contains(theirs, ours) && (hostGrew || !g.contains(was, ours)):
		m.refs[name] = theirs
		return
	case hostGrew && runGrew:
		// Both may have pulled the same commits, which makes for a later base.
		was, _ = g.try(nil, "", "merge-base", ours, theirs)
	}
	// The work tree can resolve a conflict only for a branch that both sides have checked out.
	var resolve func(string) bool
	if name == m.ours.branch() && name == m.theirs.branch() {
		resolve = m.runWins
	}
	tree, ok := mergeTrees(g.tree(was), g.tree(ours), g.tree(theirs), resolve)
	switch {
	case !ok:
		m.keepAside(name, "both sides' commits change the same files")
	case !hostGrew && runGrew && g.run("", "rev-list", "--merges", was+".."+theirs) == "":
		// A merge would bring back the commits that the user has amended or dropped.
		m.refs[name] = m.replay(was, ours, theirs, resolve)
		m.note("you had rewritten %s, so the run's commits were rebased onto it", short(name))
	default:
		m.refs[name] = g.writeCommit(fmt.Sprintf("tree %s\nparent %s\nparent %s\nauthor %s\ncommitter %[4]s\n\nMerge the commits of postern run %s\n",
			m.writeTree(tree), ours, theirs, m.signature(), m.set.Run))
		m.note("both you and the run committed on %s; a merge commit joins them", short(name))
		if resolve != nil && hostGrew && runGrew {
			m.notes[len(m.notes)-1] += fmt.Sprintf("\n  for a linear history: git rebase %.12s", ours)
		}
	}
}

// replay copies the commits from was to theirs onto ours, and returns the last copy.
func (m *merge) replay(was, ours, theirs string, resolve func(string) bool) string {
	g, onto := m.git, m.git.tree(ours)
	const format = "--format=%H %an %ae %at %s"
	// An apply that was killed, or one of a set with the same beginning, may have copied some already.
	copied := map[string]bool{}
	for line := range strings.SplitSeq(g.run("", "log", format, was+".."+ours), "\n") {
		_, identity, _ := strings.Cut(line, " ")
		copied[identity] = true
	}
	base, tip := g.tree(was), ours
	for line := range strings.SplitSeq(g.run("", "log", "--reverse", format, was+".."+theirs), "\n") {
		id, identity, _ := strings.Cut(line, " ")
		if !gitdir.IsID(id) {
			continue
		} else if copied[identity] && tip == ours {
			base = g.tree(id)
			continue
		}
		// Only the last commit must be free of conflicts, and the caller has checked that.
		tree, _ := mergeTrees(base, onto, g.tree(id), func(path string) bool { return resolve == nil || resolve(path) })
		header, message, _ := strings.Cut(g.run("", "cat-file", "commit", id), "\n\n")
		// A signature would no longer be valid.
		kept := slices.DeleteFunc(strings.Split(header, "\n"), func(line string) bool {
			key, _, _ := strings.Cut(line, " ")
			return key != "author" && key != "committer" && key != "encoding"
		})
		tip = g.writeCommit(fmt.Sprintf("tree %s\nparent %s\n%s\n\n%s\n", m.writeTree(tree), tip, strings.Join(kept, "\n"), message))
	}
	return tip
}

func (g *git) writeCommit(text string) string {
	return g.run(text, "hash-object", "-t", "commit", "-w", "--stdin")
}

// signature returns the user and the time, as a commit or a reflog has them.
func (m *merge) signature() string {
	clean, now := strings.NewReplacer("<", "", ">", "", "\n", "", "\t", " ", "\x00", "").Replace, time.Now()
	return fmt.Sprintf("%s <%s> %d %s", cmp.Or(clean(m.host.Name), "postern"), cmp.Or(clean(m.host.Email), "postern@localhost"), now.Unix(), now.Format("-0700"))
}
