// Package shell finds the commands that a line of shell would run, without
// running it, and matches them against patterns.
//
// Whatever it can't follow is reported as unknown, and never as harmless.
package shell

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

const (
	maxLine = 256 << 10
	// maxWork bounds the total bytes parsed, including nested lines such as the argument of sh -c.
	maxWork     = 4 * maxLine
	maxCommands = 2000
	maxOptions  = 100  // maxOptions is for one wrapper program.
	maxNesting  = 16   // maxNesting counts wrappers and nested lines.
	maxFrames   = 2000 // maxFrames bounds the parser's stack.
)

// A Command is one simple command.
type Command struct {
	Words []Word
	// Free is true if the command needs no allow rule, because all it does is run other commands of the line.
	Free bool

	settings []Word // settings are the NAME=value words before it that could change what it does.
	function bool   // function is true if the line defines a function with this name.
}

// String returns the command for a message.
func (c Command) String() string {
	var texts []string
	for _, w := range slices.Concat(c.settings, c.Words) {
		texts = append(texts, w.Text)
	}
	return strings.Join(texts, " ")
}

// A Line is what a line of shell does.
type Line struct {
	Commands []Command
	// Unknown, if not empty, says why the line may run commands that are not listed.
	Unknown string
	// Effect, if not empty, names a side effect of the line, such as writing a file.
	Effect string
}

// Read reads a line as bash would.
func Read(text string) Line {
	r := reader{unset: map[string]bool{}, arrays: map[string]bool{}}
	r.script(text, syntax.LangBash, scope{})
	// Loops and functions can run a line's parts in any order, so these checks come last.
	for i, c := range r.Commands {
		if c.function && r.unset[c.Words[0].Text] {
			r.Commands[i].Free = false
		}
	}
	for _, name := range r.declared {
		if r.arrays[name] {
			r.unknown("%.100s is an array, so declaring it evaluates the value", name)
		}
	}
	return r.Line
}

type reader struct {
	Line
	work          int
	unset, arrays map[string]bool // The keys are names.
	declared      []string        // declared lists the variables that are declared with an unknown value.
}

// A scope is what a command inherits from those around it.
type scope struct {
	nesting  int
	settings []Word
	lang     syntax.LangVariant
	input    *Word // input is a here-document or here-string, if any.
}

func (r *reader) unknown(format string, args ...any) {
	if r.Unknown == "" {
		r.Unknown = fmt.Sprintf(format, args...)
	}
}

func (r *reader) effect(format string, args ...any) {
	if r.Effect == "" {
		r.Effect = fmt.Sprintf(format, args...)
	}
}

func (r *reader) script(text string, lang syntax.LangVariant, in scope) {
	if r.work += len(text); len(text) > maxLine || r.work > maxWork {
		r.unknown("it is longer than %d KiB", maxLine>>10)
		return
	}
	if strings.ContainsAny(text, "\x00\r") {
		r.unknown("it has a NUL or a carriage return, which shells read in different ways")
	}
	// Bash joins continued lines before it looks for $( and similar, and the parser does not.
	for _, first := range []string{"$", "(", "<", ">"} {
		if strings.Contains(text, first+"\\\n") {
			r.unknown("a line is continued right after a %s", first)
		}
	}
	in.lang, in.input = lang, nil
	w := walker{reader: r, source: text, scope: in, functions: map[string]bool{}}
	// A shell runs the statements that come before a syntax error, so they count.
	var statements []*syntax.Stmt
	for s, err := range syntax.NewParser(syntax.Variant(lang), syntax.KeepComments(true)).StmtsSeq(depthLimiter{strings.NewReader(text)}) {
		if err != nil {
			r.unknown("it can't be read as shell syntax: %.200v", err)
			break
		}
		statements = append(statements, s)
	}
	for _, s := range statements {
		w.statement(s)
	}
}

// A depthLimiter is a reader that fails once the parser has recursed too far. The parser has no such limit of
// its own.
type depthLimiter struct{ text *strings.Reader }

func (s depthLimiter) Read(p []byte) (int, error) {
	if runtime.Callers(maxFrames, make([]uintptr, 1)) > 0 {
		return 0, errors.New("it is nested too deeply")
	}
	return s.text.Read(p)
}
