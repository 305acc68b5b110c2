package shell

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/postern/postern/internal/util/glob"
)

const maxPattern = 4096

// A Pattern is one simple command in which a star stands for any text.
type Pattern struct {
	settings []glob.Glob // NAME=value
	words    []glob.Glob
}

// ParsePattern reads a pattern. Its errors say how to fix it.
func ParsePattern(text string) (Pattern, error) {
	if len(text) > maxPattern {
		return Pattern{}, fmt.Errorf("it is longer than %d bytes", maxPattern)
	}
	var p Pattern
	// This fast path matters because every start of postern reads all the patterns, and most are plain words.
	if words := strings.Fields(text); len(words) > 0 && plain(text, " *-_./:") && !syntax.IsKeyword(words[0]) {
		for _, word := range words {
			p.words = append(p.words, glob.New(word))
		}
		return p, p.checkTypos()
	}
	call, err := simpleCommand(text)
	if err != nil {
		return Pattern{}, err
	}
	for _, a := range call.Assigns {
		if a.Append || a.Index != nil || a.Array != nil {
			return Pattern{}, errors.New("write a variable as NAME=value")
		}
		value := glob.Glob{""}
		if a.Value != nil {
			if value, err = patternWord(a.Value); err != nil {
				return Pattern{}, err
			}
		}
		value[0] = a.Name.Value + "=" + value[0]
		p.settings = append(p.settings, value)
	}
	for _, w := range call.Args {
		word, err := patternWord(w)
		if err != nil {
			return Pattern{}, err
		}
		p.words = append(p.words, word)
	}
	return p, p.checkTypos()
}

func simpleCommand(text string) (*syntax.CallExpr, error) {
	// In POSIX mode, export and similar builtins parse as plain words.
	file, err := syntax.NewParser(syntax.Variant(syntax.LangPOSIX), syntax.KeepComments(true)).Parse(strings.NewReader(text), "")
	if parseErr, ok := errors.AsType[syntax.ParseError](err); ok && strings.Contains(text, "(") {
		return nil, errors.New(`write the command alone, as in "git push *", and put any parenthesis in quotes`)
	} else if ok {
		return nil, fmt.Errorf("it is not shell syntax: %s", parseErr.Text)
	} else if err != nil {
		return nil, fmt.Errorf("it is not a simple command: %w", err)
	}
	if len(file.Last) > 0 || len(file.Stmts) == 0 || len(file.Stmts[0].Comments) > 0 {
		return nil, errors.New("a # starts a comment; remove it or put it in quotes")
	}
	s := file.Stmts[0]
	call, ok := s.Cmd.(*syntax.CallExpr)
	if !ok || len(file.Stmts) > 1 || s.Negated || s.Background || len(s.Redirs) > 0 {
		return nil, errors.New("a pattern is one command, without |, &, ; or redirections; give each command an entry of its own")
	}
	if len(call.Args) == 0 {
		return nil, errors.New("it names no program")
	}
	return call, nil
}

// patternWord splits a word at its unquoted stars.
func patternWord(w *syntax.Word) (glob.Glob, error) {
	var s unquoter
	for _, part := range w.Parts {
		s.part(part, false)
	}
	text, unquoted := s.text.String(), s.unquoted.String()
	if s.dynamic {
		return nil, errors.New("a pattern has no variables or substitutions; write * for any text")
	} else if patternStart(strings.ReplaceAll(unquoted, "*", "_")) >= 0 {
		return nil, errors.New("* is the only wildcard; give each choice an entry of its own, or put ?, [ and { in quotes")
	}
	var g glob.Glob
	for part := range strings.SplitSeq(unquoted, "*") {
		g, text = append(g, text[:len(part)]), text[min(len(part)+1, len(text)):]
	}
	return g, nil
}

// checkTypos refuses patterns that are valid but would not match what the user meant.
func (p Pattern) checkTypos() error {
	for i, w := range p.words {
		switch text := strings.Join(w, "*"); {
		case i == 0 && (text == "" || text[0] == '-' || strings.Contains(text, " ") && !strings.Contains(text, "/")):
			return errors.New("it must start with the name of a program")
		case i == 0 && strings.HasSuffix(text, ":*"):
			return errors.New(`for any arguments write a space and a star, as in "git *"`)
		case strings.HasSuffix(text, ",") && i < len(p.words)-1:
			return errors.New("it looks like a list; give each command an entry of its own")
		case len(w) > 2 && slices.Contains(w[1:len(w)-1], ""):
			return errors.New("write one star; it stands for any text, slashes included")
		}
	}
	return nil
}

// SetsVariables reports whether the pattern starts with NAME=value.
func (p Pattern) SetsVariables() bool { return len(p.settings) > 0 }

// Everything reports whether the pattern is a lone star.
func (p Pattern) Everything() bool {
	return len(p.settings) == 0 && len(p.words) == 1 && isStar(p.words[0])
}

// Example returns the shortest command that the pattern is about.
func (p Pattern) Example() Command {
	var c Command
	for i, w := range p.words {
		if i == 0 || i < len(p.words)-1 || !isStar(w) {
			c.Words = append(c.Words, Word{Text: strings.Join(w, "*")})
		}
	}
	return c
}

func isStar(g glob.Glob) bool { return len(g) == 2 && g[0] == "" && g[1] == "" }

// Grants reports whether c certainly matches the pattern word for word, as an allow rule requires. A final
// star matches any further words, and any other lone star matches one word.
func (p Pattern) Grants(c Command) bool {
	if p.Everything() {
		return true
	}
	for _, setting := range c.settings {
		if !slices.ContainsFunc(p.settings, func(g glob.Glob) bool { return !setting.dynamic && g.Match(setting.Text) }) {
			return false
		}
	}
	for i, g := range p.words {
		if i > 0 && i == len(p.words)-1 && isStar(g) {
			return true
		}
		if i >= len(c.Words) || !grantsWord(g, c.Words[i], i == 0) {
			return false
		}
	}
	return len(c.Words) == len(p.words)
}

// grantsWord matches one word. A star never matches an option, a ".." or a program's directory.
func grantsWord(g glob.Glob, w Word, program bool) bool {
	switch {
	case w.dynamic || !g.Match(w.Text):
		return false
	case len(g) == 1:
		return true
	}
	spelled := strings.Join(g, "*")
	return (g[0] != "" || !w.mayBeOption()) && steps(w.Text) == steps(spelled) &&
		(!program || strings.Contains(spelled, "/") || !strings.Contains(w.Text, "/"))
}

func steps(path string) (up int) {
	for segment := range strings.SplitSeq(path, "/") {
		if segment == ".." {
			up++
		}
	}
	return up
}
