package shell

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

func (r *reader) add(c Command) bool {
	if len(r.Commands) >= maxCommands {
		r.unknown("it has more than %d commands", maxCommands)
		return false
	}
	r.Commands = append(r.Commands, c)
	return true
}

// command adds a command, and those that it runs.
func (r *reader) command(words []Word, in scope) {
	program := words[0]
	// zsh takes =name for the path of name, and ~ is a variable's value.
	if program.dynamic || strings.HasPrefix(program.Text, "=") || strings.HasPrefix(path.Base(program.Text), "~") {
		r.unknown("%.100s decides which program runs", program.Text)
		return
	}
	if in.nesting++; in.nesting > maxNesting {
		r.unknown("it is nested too deeply")
		return
	}
	i := len(r.Commands)
	if !r.add(Command{Words: words, settings: in.settings}) {
		return
	}
	if inspect := inspector(path.Base(program.Text)); inspect != nil {
		dir, _ := path.Split(program.Text)
		free := inspect(r, words, in)
		r.Commands[i].Free = free && len(in.settings) == 0 && (dir == "" || dir == "/bin/" || dir == "/usr/bin/")
	}
}

// inspector returns a function that finds the commands which program runs, or nil if it is not known to run
// any. That function reports whether the program does nothing else.
func inspector(program string) func(*reader, []Word, scope) bool {
	switch program {
	case "sh", "bash", "rbash", "dash", "ash", "ksh", "mksh", "zsh":
		return (*reader).shell
	case "fish", "csh", "tcsh", "pwsh", "nu", "su", "runuser", "sg", "script", "parallel", "alias", "enable", "fc", "bind", "complete", "compgen", "let", "hash":
		return (*reader).opaque
	case "jobs":
		return (*reader).jobs
	case "eval":
		return (*reader).eval
	case "trap":
		return (*reader).trap
	case "source", ".":
		return (*reader).source
	case "find":
		return (*reader).find
	case "declare", "typeset", "local", "readonly", "export", "read", "unset", "mapfile", "readarray", "getopts":
		return (*reader).names
	case "printf", "test", "[", "wait":
		return (*reader).nameOption
	}
	if wrapperNamed(program) != nil {
		return (*reader).wrapper
	}
	return nil
}

func (r *reader) opaque(words []Word, _ scope) bool {
	harmless := words[0].Text == "alias" && len(words) == 1 || words[0].Text == "hash" && !slices.ContainsFunc(words, func(w Word) bool { return w.mayBeOption() && w.Text != "-r" })
	if !harmless {
		r.unknown("what %.100s runs can't be read", words[0].Text)
	}
	return false
}

func (r *reader) jobs(words []Word, _ scope) bool {
	if slices.ContainsFunc(words[1:], func(w Word) bool { return w.mayBeOption() && (w.dynamic || strings.Contains(w.Text, "x")) }) {
		r.unknown("jobs -x runs a command")
	}
	return false
}

// code handles words that a program joins and runs as a shell line.
func (r *reader) code(words []Word, lang syntax.LangVariant, in scope) {
	var texts []string
	for _, w := range words {
		if w.dynamic {
			r.unknown("%.100s is run as a line of shell", w.Text)
			return
		}
		texts = append(texts, w.Text)
	}
	text := strings.Join(texts, " ")
	r.script(text, lang, in)
	if lang == syntax.LangPOSIX {
		r.script(text, syntax.LangBash, in) // sh may be either
	}
}

func (r *reader) eval(words []Word, in scope) bool {
	args := words[1:]
	if len(args) > 0 && args[0].Text == "--" {
		args = args[1:]
	}
	r.code(args, in.lang, in)
	return true
}

func (r *reader) trap(words []Word, in scope) bool {
	if i := slices.IndexFunc(words[1:], func(w Word) bool { return !slices.Contains([]string{"--", "-p", "-l"}, w.Text) }); i >= 0 && words[i+1].Text != "-" {
		r.code(words[i+1:i+2], in.lang, in)
	}
	return false
}

func (r *reader) source(words []Word, in scope) bool {
	args := words[1:]
	if len(args) > 0 && args[0].Text == "--" {
		args = args[1:]
	}
	r.scriptFile(words[0].Text, args, in)
	return false
}

// scriptFile records a script that is passed to a shell. The file is not read, but a deny rule for running it
// applies.
func (r *reader) scriptFile(shell string, args []Word, in scope) {
	switch {
	case len(args) > 0 && args[0].dynamic:
		r.unknown("%.100s decides what %s runs", args[0].Text, shell)
	case len(args) == 0, args[0].Text == "-", path.Base(args[0].Text) == "stdin", path.Base(path.Dir(args[0].Text)) == "fd":
		r.unknown("%s reads its commands from its input", shell)
		if in.input != nil {
			r.code([]Word{*in.input}, syntax.LangBash, in)
		}
	default:
		r.add(Command{Words: args, Free: true})
	}
}

func (r *reader) shell(words []Word, in scope) bool {
	name, args := path.Base(words[0].Text), words[1:]
	var given strings.Builder
	usual := true
	for len(args) > 0 && !args[0].dynamic && (args[0].mayBeOption() || strings.HasPrefix(args[0].Text, "+")) {
		option := args[0].Text
		if args = args[1:]; option == "--" || option == "-" {
			break
		}
		switch {
		case option == "--version" || option == "--help":
			return false
		case slices.Contains([]string{"--login", "--norc", "--noprofile", "--posix"}, option):
		case !plain(option[1:], ""):
			r.unknown("postern does not know the option %.100s of %s", option, name)
			return false
		default:
			given.WriteString(option[1:])
			for range strings.Count(strings.ToLower(option), "o") {
				if len(args) > 0 && !args[0].dynamic {
					usual = usual && slices.Contains([]string{"pipefail", "errexit", "nounset", "xtrace"}, args[0].Text)
					args = args[1:]
				}
			}
		}
	}
	switch letters := given.String(); {
	case strings.Contains(letters, "c") && len(args) > 0:
		lang := syntax.LangBash
		if name == "sh" || name == "dash" || name == "ash" {
			lang = syntax.LangPOSIX
		}
		r.code(args[:1], lang, in)
		if strings.Contains(letters, "s") {
			r.scriptFile(name, nil, in)
		}
		// Other shells have ways to run a command that bash's syntax does not show.
		return usual && strings.Trim(letters, "celuxvo") == "" && (lang == syntax.LangPOSIX || name == "bash")
	case strings.Contains(letters, "s"):
		args = nil
	}
	r.scriptFile(name, args, in)
	return false
}

func (r *reader) find(words []Word, in scope) bool {
	actions := []string{"-exec", "-execdir", "-ok", "-okdir"}
	lastEnd, lastOption := lastIndex(words, endsAction), lastIndex(words, Word.mayBeOption)
	for i := 1; i < len(words); i++ {
		w := words[i]
		// If a test such as -name comes next, that would be the program.
		if w.dynamic && slices.ContainsFunc(actions, w.mayBe) && (w.several || i < lastEnd && !isFindTest(words[i+1])) {
			r.unknown("%.100s may make find run a command; put it in quotes, or write it out", w.Text)
		}
		if w.dynamic || !slices.Contains(actions, w.Text) {
			continue
		}
		var inner []Word
		for i++; i < len(words) && words[i].Text != ";" && (words[i].Text != "+" || words[i-1].Text != "{}"); i++ {
			if words[i].mayBe(";") && (words[i].several || i < lastOption) {
				r.unknown("%.100s may end the command that find runs", words[i].Text)
			}
			// The first may have been a value, as in -name -exec.
			if !words[i].dynamic && slices.Contains(actions, words[i].Text) {
				r.unknown("postern can't tell where the command that find runs begins")
			}
			inner = append(inner, filledIn(words[i], "{}", i+1 < len(words) && words[i+1].Text == "+"))
		}
		if len(inner) > 0 {
			r.command(inner, in)
		}
	}
	return false
}

func lastIndex(words []Word, test func(Word) bool) int {
	for i, w := range slices.Backward(words) {
		if test(w) {
			return i
		}
	}
	return -1
}

func isFindTest(w Word) bool { return !w.dynamic && isOption(w.Text) && plain(w.Text[1:], "") }

func endsAction(w Word) bool { return !w.dynamic && (w.Text == ";" || w.Text == "+") }

// filledIn returns w as it is after a program such as find or xargs has replaced mark with unknown text.
func filledIn(w Word, mark string, several bool) Word {
	if before, _, found := strings.Cut(w.Text, mark); found && !w.dynamic {
		w.dynamic, w.several, w.prefix = true, several, before
	} else if w.dynamic {
		w.prefix = ""
	}
	return w
}
