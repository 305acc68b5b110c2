package explain

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/internal/util/textfile"
)

// maxSubject is how many characters of a command or a path name it.
const maxSubject = 200

// IsAction reports whether the event is about a program or a file, and so is no traffic.
func IsAction(e *audit.Event) bool { return e.Kind == audit.Exec || e.Kind == audit.File }

// IsSetAside reports whether the event is a change to a protected file that was undone. A hook's refusal has no change.
func IsSetAside(e *audit.Event) bool {
	return e.Kind == audit.File && e.Reason == audit.Protected && e.Change != ""
}

// CommandLine returns args as a POSIX shell would take them.
func CommandLine(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		if words[i] = arg; i == 0 || !isOption(arg) {
			words[i] = ShellQuote(arg)
		}
	}
	return strings.Join(words, " ")
}

// isOption reports whether arg needs no quotes but for an equals sign, which is special only in a first word.
func isOption(arg string) bool {
	plain := strings.ReplaceAll(arg, "=", "-")
	return !strings.HasPrefix(arg, "=") && ShellQuote(plain) == plain
}

// actionSubject is a file's path, or a command line. A program's first argument
// is its caller's choice, so it is shown only if the path bears it out.
func actionSubject(e *audit.Event) string {
	s := e.Path
	switch {
	case e.Kind == audit.File, len(e.Args) == 0:
	case e.Path == "":
		s = CommandLine(e.Args)
	case path.Base(e.Args[0]) == path.Base(e.Path):
		s = CommandLine(append([]string{path.Base(e.Path)}, e.Args[1:]...))
	default:
		s = CommandLine(append([]string{e.Path}, e.Args[1:]...))
	}
	if short := fmt.Sprintf("%.*s", maxSubject, s); short != s {
		s = short + "…"
	}
	return textfile.Printable(cmp.Or(s, map[audit.Kind]string{audit.Exec: "a command", audit.File: "a file"}[e.Kind]))
}

// actionFix never offers postern allow, which is for hosts.
func actionFix(e *audit.Event) string {
	switch {
	case !e.Blocked():
	case IsSetAside(e):
		return "to see it, outside the sandbox: postern diff"
	case e.Reason == audit.ByRule && e.Source != "" && !origin.Preset.Is(e.Source):
		return textfile.Printable(fmt.Sprintf("to allow it, change %s at %s", cmp.Or(e.Rule, "the rule"), e.Source))
	}
	return ""
}

// ActionKey is what refused actions share if one change would mend them: the
// file, the program and its rule, or a login's user. It is empty for traffic.
func ActionKey(e *audit.Event) string {
	switch {
	case e.Kind == audit.SSH:
		return fmt.Sprintf("%s %.*s %.*s", e.Kind, maxSubject, e.User, maxSubject, e.Message)
	case !IsAction(e):
		return ""
	case e.Path == "" && len(e.Args) > 0:
		return fmt.Sprintf("%s %.*s %.*s", e.Kind, maxSubject, e.Args[0], maxSubject, e.Message)
	case e.Kind == audit.Exec:
		return fmt.Sprintf("%s %.*s %.*s", e.Kind, maxSubject, path.Base(e.Path), maxSubject, e.Message)
	}
	return string(e.Kind) + " " + e.Path
}
