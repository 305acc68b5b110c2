// Package diff presents held changes: as a patch that git apply accepts, as one line per file, or as a count.
package diff

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	udiff "github.com/aymanbagabas/go-udiff"

	"github.com/postern/postern/internal/format/gitignore"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/changeset"
	"github.com/postern/postern/internal/workspace/commits"
	"github.com/postern/postern/internal/workspace/mask"
	"github.com/postern/postern/internal/workspace/protect"
)

// maxShown is the size of the largest file whose lines are compared.
const maxShown = 4 << 20

// An Item is one change, with the details that are shown for it.
type Item struct {
	changeset.Change
	Name string
	From string // the old name, if the change is a rename
	Runs string // the kind of file, if the host may run it later
}

// A Patch is a selection of a set's changes, ready to be shown. The files that the host may run later come
// first.
type Patch struct {
	set   *changeset.Set
	kinds Kinds
	Items []Item
	// These are only summarised: git's bookkeeping files, and the files that git ignores.
	internal []Item
	ignored  []group

	history    commits.History
	historyErr error
}

// A Workspace is what a patch needs to know besides the changes.
type Workspace struct {
	Kinds
	Repo *commits.Repo // may be nil
	// Excludes are the user's ignore rules for every repository.
	Excludes gitignore.Rules
}

// Kinds answers what the workspace's policy says about a file, given its absolute path.
type Kinds struct {
	Runs   func(path string) string // the kind of protected file, or ""
	Hidden func(path string) bool
}

// isBookkeeping reports whether a path in a git directory is one of the many files, such as objects and refs,
// that nobody reviews.
func isBookkeeping(c changeset.Change, rest string) bool {
	names := strings.Split(rest, "/")
	last := names[len(names)-1]
	switch {
	case c.New.Type == changeset.Link:
		return false
	case c.New.Type == changeset.Dir || c.Old.Type == changeset.Dir && c.New.Type == "":
		return true
	case slices.Contains(names, "objects"):
		return !strings.HasSuffix(last, "alternates")
	}
	return slices.Contains(names, "refs") || slices.Contains(names, "logs") || last == "index" || last == "packed-refs" ||
		strings.Trim(last, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_") == "" || strings.HasSuffix(last, ".sample")
}

// New prepares changes for display. named are the absolute paths that the user asked for. A directory with a
// named path in it is shown in full, and so are single ignored files if any path is named.
func New(set *changeset.Set, changes []changeset.Change, ws Workspace, named []string) *Patch {
	p := &Patch{set: set, kinds: ws.Kinds}
	p.history, p.historyErr = ws.Repo.History(changes)
	ignores := &ignorer{set: set, global: ws.Excludes, committed: p.history.Files, dirs: map[string]*directory{}}
	holdsNamed := map[string]bool{}
	for _, path := range named {
		for dir := range fspath.Ancestors(path) {
			holdsNamed[dir] = true
		}
	}
	groups := map[reason]int{}
	for i, c := range changes {
		// A new or deleted directory is not listed if the files in it are.
		if next := changes[min(i+1, len(changes)-1)]; c.Old.Type != c.New.Type && cmp.Or(c.Old.Type, changeset.Dir) == cmp.Or(c.New.Type, changeset.Dir) &&
			strings.HasPrefix(string(next.Path), string(c.Path)+"/") {
			continue
		}
		item, abs := p.newItem(c), set.Abs(c.Place)
		if rest, inGit := c.InGitDir(); inGit && item.Runs == "" && isBookkeeping(c, rest) && !holdsNamed[filepath.Clean(strings.TrimSuffix(abs, rest))] {
			p.internal = append(p.internal, item)
			continue
		}
		why, isIgnored := reason{}, false
		if c.Root == 0 && !p.isProtected(item) {
			why, isIgnored = ignores.reasonFor(c)
		}
		if !isIgnored || why.dir == "" && len(named) > 0 || why.dir != "" && holdsNamed[set.Abs(at(why.dir))] {
			p.Items = append(p.Items, item)
			continue
		}
		if _, known := groups[why]; !known {
			groups[why], p.ignored = len(p.ignored), append(p.ignored, group{reason: why})
		}
		item.Runs = p.runsWhenIgnored(item)
		p.ignored[groups[why]].items = append(p.ignored[groups[why]].items, item)
	}
	p.pairRenames()
	slices.SortStableFunc(p.Items, func(a, b Item) int { return min(len(b.Runs), 1) - min(len(a.Runs), 1) })
	return p
}

func (p *Patch) newItem(c changeset.Change) Item {
	item := Item{Change: c, Name: p.set.Show(c.Place)}
	rest, inGit := c.InGitDir()
	if c.Old.Type != changeset.Dir && c.New.Type != changeset.Dir || c.New.Type == changeset.Link {
		item.Runs = cmp.Or(protect.RunsLater(string(c.Path), rest, inGit), p.kinds.Runs(p.set.Abs(c.Place)))
	}
	if item.Runs == "" && p.set.Origin == changeset.Aside {
		item.Runs = "a protected file"
	} else if item.Runs == "" && c.New.Type == changeset.File && c.New.Mode&0o111 != 0 && !inGit {
		item.Runs = "an executable"
	}
	return item
}

// isProtected reports whether the host acts on a file unasked. Such a file is shown even if git ignores it.
func (p *Patch) isProtected(item Item) bool {
	return item.Runs != "" && (p.set.Origin == changeset.Aside || protect.ByDefault(string(item.Path)) != "" || p.kinds.Runs(p.set.Abs(item.Place)) != "")
}

// pairRenames turns a deleted file and an identical new one into a rename. A file that can run later is
// always shown in full.
func (p *Patch) pairRenames() {
	deleted, paired := map[changeset.Entry][]string{}, map[string]bool{}
	for _, item := range p.Items {
		if item.Old.Type == changeset.File && item.New.Type == "" && item.Runs == "" {
			deleted[item.Old] = append(deleted[item.Old], item.Name)
		}
	}
	for i, item := range p.Items {
		if names := deleted[item.New]; len(names) > 0 && item.Old.Type == "" && item.Runs == "" {
			p.Items[i].From, paired[names[0]], deleted[item.New] = names[0], true, names[1:]
		}
	}
	p.Items = slices.DeleteFunc(p.Items, func(item Item) bool { return paired[item.Name] })
}

// Quote writes a name as git does.
func Quote(name string) string {
	odd := func(r rune) bool { return !unicode.IsGraphic(r) || r == '"' || r == '\\' || r == utf8.RuneError }
	if !strings.ContainsFunc(name, odd) {
		return name
	}
	quoted := []byte{'"'}
	for _, b := range []byte(name) {
		if b < ' ' || b > '~' || b == '"' || b == '\\' {
			quoted = fmt.Appendf(quoted, `\%03o`, b)
		} else {
			quoted = append(quoted, b)
		}
	}
	return string(append(quoted, '"'))
}

// Verb says in a word what the change does.
func (item Item) Verb() string {
	switch {
	case item.From != "":
		return "renamed"
	case item.Old.Type == "":
		return "created"
	case item.New.Type == "":
		return "deleted"
	}
	return "modified"
}

// A side is a file before or after. Its text is nil if it can't be shown.
type side struct {
	changeset.Entry
	text []byte
}

func (p *Patch) sides(item Item) (before, after side, err error) {
	read := func(e changeset.Entry, r io.ReadCloser, err error) (side, error) {
		if e.Type != changeset.File && e.Type != changeset.Link {
			return side{text: []byte{}}, nil
		} else if err != nil {
			return side{}, err
		}
		defer r.Close()
		text, err := io.ReadAll(io.LimitReader(r, maxShown+1))
		// A single NUL must not be enough to pass a script off as a binary file.
		if len(text) > maxShown || bytes.Contains(text, []byte{0}) && (item.Runs == "" || !utf8.Valid(text)) {
			text = nil
		}
		return side{e, text}, err
	}
	if before, err = read(p.set.OpenHost(item.Change)); err != nil || before.Type != "" && p.kinds.Hidden(p.set.Abs(item.Place)) {
		before = side{Entry: cmp.Or(before.Entry, item.Old)}
	} else if kind := mask.KindOf(string(item.Path)); kind != 0 && (before.Entry != item.Old || item.Raced) {
		// The sandbox can't change a masked file, but the user may have put secrets in the file since.
		if masked := (mask.Masker{}).Mask(kind, before.text); masked != nil {
			before.text = masked
		}
	}
	content, err := p.set.OpenNew(item.Change)
	after, err = read(item.New, content, err)
	return before, after, err
}

func hunks(before, after side) string {
	text := udiff.Unified("a", "b", string(before.text), string(after.text))
	return strings.TrimPrefix(text, "--- a\n+++ b\n")
}

// Stat writes a line for each file.
func (p *Patch) Stat(w io.Writer) error {
	for _, item := range p.Items {
		before, after, err := p.sides(item)
		if err != nil {
			return err
		}
		name, size := Quote(item.Name), "binary"
		switch {
		case item.From != "":
			name, size = Quote(item.From)+" -> "+name, ""
		case before.Type == "" && after.Type == "":
			name, size = name+"/", ""
		case before.text != nil && after.text != nil:
			lines := "\n" + hunks(before, after)
			size = fmt.Sprintf("+%d -%d", strings.Count(lines, "\n+"), strings.Count(lines, "\n-"))
		}
		if item.Runs != "" {
			name += "  (can run later: " + item.Runs + ")"
		}
		fmt.Fprintf(w, "%-8s  %-11s %s\n", item.Verb(), size, name)
	}
	writeLines(w, "", slices.Concat(p.ignoredLines(), p.commitLines(false), p.internalLines()))
	return nil
}

// Unified writes a patch in git's format. If terminal is set, it escapes the control characters that could
// hide a line.
func (p *Patch) Unified(w io.Writer, terminal bool) error {
	for _, item := range p.Items {
		if item.Runs != "" {
			fmt.Fprintf(w, "# can run later: %s (%s)\n", Quote(item.Name), item.Runs)
		}
	}
	writeLines(w, "# ", slices.Concat(p.ignoredLines(), p.commitLines(true)))
	for _, item := range p.Items {
		if item.From != "" {
			fmt.Fprintf(w, "diff --git %s %s\nsimilarity index 100%%\nrename from %s\nrename to %s\n",
				Quote("a/"+item.From), Quote("b/"+item.Name), Quote(item.From), Quote(item.Name))
			continue
		}
		before, after, err := p.sides(item)
		switch none := (side{text: []byte{}}); {
		case err != nil:
			return err
		case before.Type == "" && after.Type == "":
			fmt.Fprintf(w, "# %s: %s/ (mode %03o)\n", item.Verb(), Quote(item.Name), item.New.Mode)
		case before.Type != after.Type && before.Type != "" && after.Type != "":
			writeFile(w, item.Name, before, none, terminal)
			writeFile(w, item.Name, none, after, terminal)
		default:
			writeFile(w, item.Name, before, after, terminal)
		}
	}
	writeLines(w, "# ", p.internalLines())
	return nil
}

func gitMode(e changeset.Entry) string {
	if e.Type == changeset.Link {
		return "120000"
	}
	return fmt.Sprintf("100%03o", e.Mode)
}

func writeFile(w io.Writer, name string, before, after side, terminal bool) {
	a, b := Quote("a/"+name), Quote("b/"+name)
	fmt.Fprintf(w, "diff --git %s %s\n", a, b)
	switch {
	case before.Type == "":
		a = "/dev/null"
		fmt.Fprintf(w, "new file mode %s\n", gitMode(after.Entry))
	case after.Type == "":
		b = "/dev/null"
		fmt.Fprintf(w, "deleted file mode %s\n", gitMode(before.Entry))
	case before.Mode != after.Mode:
		fmt.Fprintf(w, "old mode %s\nnew mode %s\n", gitMode(before.Entry), gitMode(after.Entry))
	}
	if before.Sum == after.Sum {
		return
	} else if before.text == nil || after.text == nil {
		fmt.Fprintf(w, "Binary files %s and %s differ\n", a, b)
		return
	}
	text := hunks(before, after)
	if text != "" {
		// A tab ends a name that has spaces.
		end := map[bool]string{true: "\t"}[strings.Contains(name, " ")]
		fmt.Fprintf(w, "--- %s%s\n+++ %s%s\n", a, end, b, end)
	}
	if !terminal {
		fmt.Fprint(w, text)
		return
	}
	for line := range strings.Lines(text) {
		cells := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		for i, cell := range cells {
			cells[i] = textfile.Printable(cell)
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
}
