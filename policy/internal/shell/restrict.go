package shell

import (
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/glob"
)

const (
	// subcommands is how many of a pattern's first words must also come first in a command.
	subcommands = 2
	// maxCluster is the most letters that are taken for short options, as in -fdx, and not for a name, as in -delete.
	maxCluster = 3
)

// Restricts reports whether c certainly matches the pattern in the broad way of a deny rule. The program may
// be in any directory, the pattern's options may be anywhere, its other words must be in order, and extra
// words are ignored.
func (p Pattern) Restricts(c Command) bool { return p.restricts(c, false) }

// MayRestrict reports whether c could match as in Restricts, depending on what its expansions yield.
func (p Pattern) MayRestrict(c Command) bool { return p.restricts(c, true) }

func (p Pattern) restricts(c Command, guess bool) bool {
	if len(c.Words) == 0 || c.Words[0].dynamic || !isProgram(p.words[0], c.Words[0].Text) {
		return false
	}
	args := c.Words[1:]
	var operands []glob.Glob
	leading := 0
	for i, g := range p.words[1:] {
		switch {
		case isStar(g):
		case isOption(g[0]):
			if !hasOption(args, g, guess) {
				return false
			}
		default:
			if leading == i && i < subcommands && plain(strings.Join(g, ""), "-_:") && g[0] != "" {
				leading++
			}
			operands = append(operands, g)
		}
	}
	return hasOperands(args, operands, leading, guess)
}

// isProgram ignores the directory, unless the pattern names all the programs in one.
func isProgram(g glob.Glob, program string) bool {
	for i, part := range slices.Backward(g) {
		slash := strings.LastIndexByte(part, '/')
		if slash < 0 {
			continue
		}
		if name := append(glob.Glob{part[slash+1:]}, g[i+1:]...); !isStar(name) {
			return name.Match(path.Base(program))
		}
		tail := path.Clean("/" + strings.TrimPrefix(strings.Join(g, "*"), "~"))
		return glob.New("*" + tail).Match(path.Clean("/" + program))
	}
	return g.Match(path.Base(program))
}

func isOption(text string) bool { return len(text) > 1 && text[0] == '-' && text != "--" }

func hasOption(args []Word, g glob.Glob, guess bool) bool {
	if slices.ContainsFunc(args, func(w Word) bool {
		if w.dynamic {
			return guess && w.mayBeOption()
		}
		return isOption(w.Text) && sameOption(g, w.Text)
	}) {
		return true
	}
	if name, value, ok := strings.Cut(strings.Join(g, "*"), "="); ok {
		for i := 1; i < len(args); i++ {
			if args[i-1].Text == name && matchesOperand(glob.New(value), args[i], guess) {
				return true
			}
		}
	}
	letters := g[0][1:]
	if len(g) > 1 || len(letters) > maxCluster || !plain(letters, "") {
		return false
	}
	return !strings.ContainsFunc(letters, func(letter rune) bool {
		return !slices.ContainsFunc(args, func(w Word) bool {
			return !w.dynamic && isOption(w.Text) && w.Text[1] != '-' && strings.ContainsRune(w.Text, letter)
		})
	})
}

// sameOption allows for a value after =, for one dash or two, and for an abbreviation.
func sameOption(g glob.Glob, arg string) bool {
	name, _, _ := strings.Cut(arg, "=")
	if g.Match(arg) || g.Match(name) {
		return true
	}
	return len(g) == 1 && len(g[0]) > 2 &&
		(strings.TrimLeft(name, "-") == strings.TrimLeft(g[0], "-") || len(name) > 2 && name[1] == '-' && strings.HasPrefix(g[0], name))
}

// hasOperands looks for the operands in order. Only options and their values may come before each of the
// first leading operands.
func hasOperands(args []Word, operands []glob.Glob, leading int, guess bool) bool {
	// found[n] says that the arguments so far can be read as holding n operands.
	found := make([]bool, len(operands)+1)
	found[0] = true
	afterOption := false
	for _, w := range args {
		if guess && w.several && w.prefix == "" {
			return slices.Contains(found, true)
		}
		option := w.mayBeOption() || strings.HasPrefix(w.Text, "+")
		next := make([]bool, len(found))
		for n := range found {
			next[n] = next[n] || found[n] && (n >= leading || option || afterOption || w.several)
			if n < len(operands) && (found[n] || w.several && next[n]) && matchesOperand(operands[n], w, guess) {
				next[n+1] = true
			}
		}
		found, afterOption = next, option && (w.dynamic || !strings.Contains(w.Text, "="))
	}
	return found[len(operands)]
}

func matchesOperand(g glob.Glob, w Word, guess bool) bool {
	if w.dynamic {
		// What follows a slash can lead anywhere.
		return g.Match(w.Text) || guess && (strings.HasPrefix(g[0], w.prefix) || len(g) > 1 && strings.HasPrefix(w.prefix, g[0]) ||
			strings.Contains(w.prefix, "/") && !plain(g[0], "-_:") || strings.HasPrefix(w.prefix, "-") && strings.Contains(w.prefix, "="))
	}
	text := w.Text
	if _, value, ok := strings.Cut(text, "="); ok && isOption(text) {
		text = value
	}
	return g.Match(w.Text) || text != "" && (g.Match(text) || g.Match(path.Clean(text)) || len(g) == 1 && path.Clean(g[0]) == path.Clean(text))
}
