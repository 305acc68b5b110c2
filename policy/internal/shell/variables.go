package shell

import (
	"slices"
	"strings"
)

// harmless reports whether no value of the variable makes a program run other code.
func harmless(name string) bool {
	switch name {
	case "CI", "TZ", "LANG", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "TERM", "COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR",
		"NODE_ENV", "RUST_LOG", "RUST_BACKTRACE", "PYTHONUNBUFFERED", "CGO_ENABLED", "GOOS", "GOARCH":
		return true
	}
	return false
}

// holdsCode reports whether a shell runs or evaluates the variable's value.
func holdsCode(name string) bool {
	switch name {
	case "BASH_ENV", "BASH_ALIASES", "BASH_CMDS", "PROMPT_COMMAND", "PS0", "PS4", "RANDOM", "SRANDOM", "OPTIND", "HISTCMD":
		return true
	}
	return strings.HasPrefix(name, "BASH_FUNC_") || strings.Contains(name, "[")
}

// assigned records a variable that is set for the rest of the line. That counts as a side effect if programs
// may read the variable: one in upper case, a few others, and path, which zsh ties to PATH.
func (r *reader) assigned(name string) {
	switch {
	case holdsCode(name):
		r.unknown("it sets %.100s, which the shell evaluates", name)
	case harmless(name):
	case name != strings.ToLower(name), strings.HasSuffix(name, "path"), strings.HasSuffix(name, "_proxy"), strings.HasPrefix(name, "npm_"):
		r.effect("it sets %.100s", name)
	}
}

// with adds a NAME=value to what the commands in a scope get.
func (r *reader) with(in scope, setting Word) scope {
	name, _, _ := strings.Cut(setting.known(), "=")
	if holdsCode(name) {
		r.assigned(name)
	}
	if len(in.settings) >= maxSettings {
		r.unknown("it sets more than %d variables", maxSettings)
	} else if !harmless(name) {
		in.settings = append(slices.Clip(in.settings), setting)
	}
	return in
}

const maxSettings = 100

// names reads the arguments of export, read, unset and similar builtins, which evaluate a subscript in a
// variable's name.
func (r *reader) names(words []Word, _ scope) bool {
	program := words[0].Text
	declares := slices.Contains([]string{"declare", "typeset", "local", "readonly", "export"}, program)
	array, isValue := program == "mapfile" || program == "readarray", false
	for _, w := range words[1:] {
		text := w.known()
		name, value, sets := strings.Cut(text, "=")
		switch {
		case isValue && !w.several:
			isValue = false
		case w.dynamic && (!sets || isOption(text)), declares && strings.HasPrefix(value, "("):
			r.unknown("%s evaluates %.100s", program, w.Text)
		case isOption(text) && program == "read":
			// The first letter that takes a value gets the rest of the word, or else the next one.
			if i := strings.IndexAny(text, "adinNptu"); i >= 0 && text[i] == 'a' {
				array, r.arrays[text[i+1:]] = true, true
				r.assigned(text[i+1:])
			} else {
				isValue = i == len(text)-1
			}
		case isOption(text):
			array = array || strings.ContainsAny(text, "aA")
			if declares && program != "export" && strings.ContainsAny(text, "in") || strings.Contains(text, "C") {
				r.unknown("%s %.20s makes the shell evaluate values", program, text)
			}
		default:
			r.assigned(name)
			name = strings.TrimSuffix(name, "+")
			r.unset[name] = r.unset[name] || program == "unset"
			r.arrays[name] = r.arrays[name] || array
			if declares && w.dynamic {
				r.declared = append(r.declared, name)
			}
		}
	}
	return false
}

// nameOption reads the -v NAME of printf and test, and the -p NAME of wait.
func (r *reader) nameOption(words []Word, _ scope) bool {
	program, option := words[0].Text, "-v"
	if program == "wait" {
		option = "-p"
	}
	args := words[1:]
	for i, w := range args {
		var next Word
		if i+1 < len(args) {
			next = args[i+1]
		}
		switch {
		case program == "printf" && i > 0 && !args[0].mayBeOption():
		case w.dynamic && w.mayBe(option) && (w.prefix != "" || strings.HasPrefix(w.Text, "-") || !next.dynamic && strings.Contains(next.Text, "[")):
			r.unknown("%.100s may give %s a variable to evaluate", w.Text, program)
		case w.dynamic:
			if w.mayBe(option) && (w.several || program != "test" && program != "[" || next.dynamic) {
				r.effect("%.100s may give %s a variable to evaluate", w.Text, program)
			}
		case w.Text == option && next.dynamic:
			r.unknown("%s evaluates %.100s", program, next.Text)
		case w.Text == option:
			r.assigned(next.Text)
		case strings.HasPrefix(w.Text, option):
			r.assigned(w.Text[len(option):])
		}
	}
	return false
}
