// Package lend writes the rules with which postern lend gives a sandbox the use of one of the user's
// accounts or keys. Each thing that can be lent has a file here, whose function returns a Grant.
//
// A grant is ordinary HCL in a policy file, between two comments by which it can be found again.
package lend

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/util/textfile"
)

// A Grant is the rules that lend one thing.
type Grant struct {
	Name    []string // Name is the arguments of postern lend that identify it, such as "github" or "mcp", "tracker".
	Summary []string // Summary tells the user, a line at a time, what the sandbox will be able to do.
	HCL     string   // HCL is whole blocks, with values from draft.Quote. It is empty to take the grant back.
}

// Command returns the command that makes the grant.
func (g Grant) Command() string {
	words := []string{"postern", "lend"}
	for _, word := range g.Name {
		words = append(words, explain.ShellQuote(textfile.Printable(word)))
	}
	return strings.Join(words, " ")
}

// Rules returns the grant's blocks, with one final newline.
func (g Grant) Rules() string { return strings.TrimSpace(g.HCL) + "\n" }

const opening = "# Begin: "

// closing returns the comment that follows a command's rules. Its checksum shows whether they have been edited,
// apart from their layout.
func closing(command, rules string) string {
	sum := sha256.Sum256([]byte(strings.Join(strings.Fields(rules), "")))
	return fmt.Sprintf("# End: %s, checksum %x", command, sum[:4])
}

// Apply returns the text of a policy file with g in place of any earlier grant of the same name.
// It refuses to replace rules that the user has edited.
func (g Grant) Apply(text string) (string, error) {
	command, sections := g.Command(), Sections(text)
	i := slices.IndexFunc(sections, func(s Section) bool { return s.Command == command })
	before, after := strings.TrimRight(text, "\n")+"\n\n", ""
	switch {
	case i >= 0 && sections[i].End == 0:
		return "", fmt.Errorf("the rules from %s, at line %d, have been edited since\n"+
			"  change them in that file, or delete them there with the comments around them", command, sections[i].Line)
	case i >= 0:
		before, after = text[:sections[i].Start], text[sections[i].End:]
	case g.HCL == "":
		return "", fmt.Errorf("there are no rules from %s", command)
	}
	if g.HCL == "" {
		return strings.TrimRight(before, "\n") + "\n" + after, nil
	}
	return before + opening + command + "\n" + g.Rules() + closing(command, g.Rules()) + "\n" + after, nil
}

// A Section is the part of a policy file that one grant has written, with its comments.
type Section struct {
	Command    string
	Line       int
	Start, End int // Start and End count bytes. End is 0 if the user has edited the section.
}

// Sections finds the grants in the text of a policy file.
func Sections(text string) (found []Section) {
	tokens, _ := hclsyntax.LexConfig([]byte(text), "", hcl.InitialPos)
	rulesStart := 0
	for _, t := range tokens {
		if t.Type != hclsyntax.TokenComment {
			continue
		}
		line := strings.TrimSpace(string(t.Bytes))
		if strings.HasPrefix(line, opening+"postern lend ") {
			found, rulesStart = append(found, Section{Command: line[len(opening):], Line: t.Range.Start.Line, Start: t.Range.Start.Byte}), t.Range.End.Byte
		} else if n := len(found) - 1; n >= 0 && strings.HasPrefix(line, "# End: ") && line == closing(found[n].Command, text[rulesStart:t.Range.Start.Byte]) {
			found[n].End = t.Range.End.Byte
		}
	}
	return found
}

// printable makes the lines of a summary safe for a terminal.
func printable(lines []string) []string {
	for i, line := range lines {
		lines[i] = textfile.Printable(line)
	}
	return lines
}
