package diff

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/changeset"
)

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
