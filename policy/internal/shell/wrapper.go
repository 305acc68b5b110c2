package shell

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// A wrapper is a program that runs the command in its arguments.
type wrapper struct {
	names string // names lists the programs that work this way, separated by spaces.
	// These list its options without and with a value, separated by spaces. Any other option makes the line
	// unknown.
	flags, valued string
	// sensitive lists the options with which the wrapper itself needs an allow rule.
	sensitive string
	// idle lists the options with which it runs no command.
	idle     string
	operands int  // operands is how many arguments come before the command.
	free     bool // free is true if the wrapper itself needs no allow rule.
	settings bool // settings is true if NAME=value may come before the command.
	shell    bool // shell is true if it starts a shell when given no command.
}

var wrappers = []wrapper{
	{
		names: "env",
		flags: "- -i -0 -v --ignore-environment --null --debug", valued: "-u -C --unset --chdir",
		sensitive: "- -i --ignore-environment -u --unset -C --chdir", free: true, settings: true,
	},
	{names: "command", flags: "-p", idle: "-v -V", free: true},
	{names: "exec", flags: "-c -l", valued: "-a", sensitive: "-a -c -l", free: true},
	{names: "builtin nohup", free: true},
	{names: "busybox toybox noglob nocorrect chronic unbuffer fakeroot"},
	{names: "nice", flags: "-0 -1 -2 -3 -4 -5 -6 -7 -8 -9", valued: "-n --adjustment", free: true},
	{names: "time", flags: "-p -v -a -q --portability --verbose --append --quiet", valued: "-f -o --format --output", sensitive: "-o --output", free: true},
	{names: "timeout", flags: "-v --verbose --foreground --preserve-status", valued: "-k -s --kill-after --signal", operands: 1, free: true},
	{names: "stdbuf", valued: "-i -o -e --input --output --error", free: true},
	{names: "setsid", flags: "-c -f -w --ctty --fork --wait", free: true},
	{
		names:     "xargs",
		flags:     "-0 -r -t -x -p -o --null --no-run-if-empty --verbose --exit",
		valued:    "-I -n -L -P -s -d -E -a --max-args --max-procs --max-chars --delimiter --arg-file",
		sensitive: "-a --arg-file", free: true,
	},
	{
		names:  "sudo doas",
		flags:  "-A -b -E -H -k -n -P -S --preserve-env --set-home --non-interactive --stdin --background",
		valued: "-u -g -p -C -D -T --user --group --prompt --chdir", idle: "-l -v -K -V --list --validate", settings: true,
	},
	{names: "ionice", flags: "-t --ignore", valued: "-c -n --class --classdata", idle: "-p -P -u"},
	{names: "taskset", flags: "-a -c --cpu-list", idle: "-p --pid", operands: 1},
	{names: "chrt", flags: "-b -f -i -o -r -R -v", idle: "-p -m --pid", operands: 1},
	{names: "flock", flags: "-s -x -e -n -o -u -F --shared --exclusive --nonblock --close", valued: "-w -E --timeout --wait", operands: 1},
	{names: "watch", flags: "-b -c -d -e -g -p -t -w", valued: "-n --interval"},
	{names: "strace ltrace", flags: "-c -f -q -r -t -T -v -x -y", valued: "-e -o -p -s -P"},
	{names: "chroot", valued: "--userspec --groups", operands: 1, shell: true},
	{names: "unshare nsenter", flags: "-a -c -C -f -i -m -n -p -r -u -U --fork --user --map-root-user --net --mount --pid", valued: "-t --target", shell: true},
}

// wrapperNamed returns nil if program is not a wrapper.
func wrapperNamed(program string) *wrapper {
	if i := slices.IndexFunc(wrappers, func(w wrapper) bool { return listed(w.names, program) }); i >= 0 {
		return &wrappers[i]
	}
	return nil
}

func listed(list, option string) bool { return slices.Contains(strings.Fields(list), option) }

type option struct {
	name  string
	value Word
}

// options takes the options off the front of args, as getopt does. If it can't, it returns the word at fault.
func (w wrapper) options(args []Word) (found []option, rest []Word, fault *Word) {
	for len(args) > 0 && args[0].mayBeOption() {
		arg := args[0]
		if args = args[1:]; arg.dynamic {
			return nil, nil, &arg
		} else if arg.Text == "--" {
			break
		}
		for text := arg.Text; text != ""; {
			name, value, attached := strings.Cut(text, "=")
			long := strings.HasPrefix(text, "--") || text == "-"
			if !long {
				name, value, attached = text[:2], text[2:], len(text) > 2
			}
			o := option{name, Word{Text: value}}
			switch text = ""; {
			case listed(w.valued, name) && attached:
			case listed(w.valued, name) && len(args) > 0 && !args[0].several:
				o.value, args = args[0], args[1:]
			case listed(w.idle+" --help --version", name):
				return []option{o}, nil, nil
			case !listed(w.flags, name):
				return nil, nil, &arg
			case !long && attached:
				text = "-" + value
			}
			if found = append(found, o); len(found) > maxOptions {
				return nil, nil, &arg
			}
		}
	}
	return found, args, nil
}

func (r *reader) wrapper(words []Word, in scope) bool {
	name := path.Base(words[0].Text)
	w := wrapperNamed(name)
	options, args, fault := w.options(words[1:])
	if fault != nil {
		r.unknown("postern can't tell what %s runs after %.100s", name, fault.Text)
		return false
	}
	for i := 0; i < w.operands && len(args) > 0; i++ {
		if args[0].several {
			r.unknown("postern can't tell what %s runs after %.100s", name, args[0].Text)
		}
		args = args[1:]
	}
	for w.settings && len(args) > 0 && isSetting(args[0]) {
		in, args = r.with(in, args[0]), args[1:]
	}
	switch {
	case len(args) == 0:
		if w.shell {
			r.scriptFile(name, nil, in)
		}
		return false
	case name == "watch":
		r.code(args, syntax.LangPOSIX, in)
	case name == "flock" && (args[0].Text == "-c" || args[0].Text == "--command"):
		r.code(args[1:], syntax.LangPOSIX, in)
	case args[0].mayBeOption():
		r.unknown("postern can't tell what %s runs after %.100s", name, args[0].Text)
	case name == "xargs":
		r.command(r.withInput(args, options), in)
	default:
		r.command(args, in)
	}
	return w.free && !slices.ContainsFunc(options, func(o option) bool { return listed(w.sensitive, o.name) })
}

func isSetting(w Word) bool {
	return !w.dynamic && strings.Contains(w.Text, "=") || !w.several && strings.Contains(w.prefix, "=")
}

// withInput returns the command that xargs makes of args and its input.
func (r *reader) withInput(args []Word, options []option) []Word {
	args = slices.Clone(args)
	appends := true
	for _, o := range options {
		// A later count option cancels -I.
		if o.name == "-L" || o.name == "-n" || o.name == "--max-args" {
			appends = true
		}
		if o.name != "-I" {
			continue
		}
		if appends = false; o.value.dynamic {
			r.unknown("xargs replaces %.100s", o.value.Text)
		}
		for i := range args {
			args[i] = filledIn(args[i], o.value.Text, false)
		}
	}
	if appends {
		args = append(args, Word{Text: "…", dynamic: true, several: true})
	}
	return args
}
