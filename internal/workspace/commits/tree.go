package commits

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/workspace/changeset"
)

// A tree maps the paths of a commit or an index to "MODE ID STAGE". An unmerged path has a line for each stage.
type tree map[string]string

// tree returns the files of a commit. The empty id has none.
func (g *git) tree(commit string) tree {
	t := tree{}
	if commit == "" {
		return t
	}
	for record := range strings.SplitSeq(g.run("", "ls-tree", "-r", "-z", commit), "\x00") {
		entry, path, _ := strings.Cut(record, "\t")
		if fields := strings.Fields(entry); len(fields) == 3 {
			t[path] = fields[0] + " " + fields[2] + " 0"
		}
	}
	return t
}

// pick is a three-way merge of one value. ok is false if the two sides changed it differently.
func pick(was, ours, theirs string) (value string, ok bool) {
	if ours == was {
		return theirs, true
	}
	return ours, theirs == was || theirs == ours
}

// mergeTrees merges trees file by file. Where both sides changed a file, it takes theirs if resolve returns
// true. ok is false if there is such a conflict and resolve is nil, or if one side has a file where the other
// has a directory.
func mergeTrees(was, ours, theirs tree, resolve func(path string) bool) (merged tree, ok bool) {
	merged, ok = tree{}, true
	for _, name := range keys(was, ours, theirs) {
		entry, clean := pick(was[name], ours[name], theirs[name])
		if !clean && resolve == nil {
			ok = false
		} else if !clean && resolve(name) {
			entry = theirs[name]
		}
		if entry == "" {
			continue
		}
		merged[name] = entry
		for dir := path.Dir(name); dir != "." && dir != "/"; dir = path.Dir(dir) {
			ok = ok && merged[dir] == ""
		}
	}
	return merged, ok
}

// update changes an index file, which has the files of from, to have those of to.
func (g *git) update(index string, from, to tree) {
	var removals, additions strings.Builder
	for _, name := range keys(from, to) {
		if from[name] == to[name] {
			continue
		}
		if from[name] != "" {
			removals.WriteString("0 " + g.zero + "\t" + name + "\x00")
		}
		for entry := range strings.Lines(to[name]) {
			additions.WriteString(strings.TrimSuffix(entry, "\n") + "\t" + name + "\x00")
		}
	}
	g.withIndex(index, removals.String()+additions.String(), "update-index", "--no-split-index", "-z", "--index-info")
}

func (m *merge) writeTree(t tree) string {
	index := filepath.Join(m.tmp, "tree")
	defer os.Remove(index)
	m.git.update(index, nil, t)
	return m.git.withIndex(index, "", "write-tree", "--missing-ok")
}

// readIndex copies an index to a file of the given name in tmp, and returns its files.
func (m *merge) readIndex(name string, data []byte) tree {
	t, index := tree{}, filepath.Join(m.tmp, name)
	if len(data) == 0 {
		return t
	}
	m.git.err = errors.Join(m.git.err, os.WriteFile(index, data, 0o600))
	// git looks for the rest of a split index beside it.
	if shared, _ := gitdir.ReadIndex(data, len(m.git.zero)/2, func(string, []byte, []byte) {}); shared != "" {
		rest, err := m.set.ReadHost(m.place(shared))
		if err != nil {
			rest, err = m.set.ReadApplied(m.place(shared))
		}
		m.git.err = errors.Join(m.git.err, err, os.WriteFile(filepath.Join(m.tmp, shared), rest, 0o600))
	}
	for record := range strings.SplitSeq(m.git.withIndex(index, "", "ls-files", "--stage", "-z"), "\x00") {
		if entry, path, ok := strings.Cut(record, "\t"); ok {
			t[path] = strings.TrimPrefix(t[path]+"\n"+entry, "\n")
		}
	}
	return t
}

// mergeIndex builds an index with what both sides committed, plus whatever either side has staged.
func (m *merge) mergeIndex() {
	c, changed := m.set.Find(m.place("index"))
	if !changed && m.theirs.head() == m.was.head() && m.refs.head() == m.ours.head() {
		return
	}
	g := m.git
	data, err := os.ReadFile(filepath.Join(m.set.Dir(), baseIndex))
	if !errors.Is(err, fs.ErrNotExist) {
		g.err = errors.Join(g.err, err)
	}
	was, ours := m.readIndex("was", data), m.readIndex("ours", m.hostIndex)
	theirs := was
	if c.New.Type == changeset.File {
		data, err = m.set.ReadApplied(c.Place)
		g.err = errors.Join(g.err, err)
		theirs = m.readIndex("theirs", data)
	}
	ourCommit, theirCommit := g.tree(m.ours.head()), g.tree(m.theirs.head())
	var committed tree
	if g.contains(m.refs.head(), m.ours.head()) && m.refs.branch() == m.theirs.branch() && g.contains(m.refs.head(), m.theirs.head()) {
		committed = g.tree(m.refs.head())
	} else {
		committed, _ = mergeTrees(g.tree(m.was.head()), ourCommit, theirCommit, m.runWins)
	}
	merged := tree{}
	for _, name := range keys(ours, theirs, ourCommit, theirCommit) {
		entry, clean := pick(was[name], ours[name], theirs[name])
		isStaged := func(entry string) bool {
			return entry == ours[name] && entry != ourCommit[name] || entry == theirs[name] && entry != theirCommit[name]
		}
		if !clean && (isStaged(ours[name]) || isStaged(theirs[name])) && m.runWins(name) {
			entry = theirs[name]
		}
		if merged[name] = committed[name]; isStaged(entry) {
			merged[name] = entry
		}
	}
	index := filepath.Join(m.tmp, "ours")
	if g.update(index, ours, merged); g.err == nil {
		if m.index, err = os.ReadFile(index); !errors.Is(err, fs.ErrNotExist) {
			g.err = err
		}
	}
}
