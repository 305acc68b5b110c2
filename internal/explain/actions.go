package explain

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/util/textfile"
)

// maxSubject is how many characters of a command line or a path are shown.
const maxSubject = 200

// IsAction reports whether the event is about a program or a file, as opposed to network traffic.
func IsAction(e *audit.Event) bool { return e.Kind == audit.Exec || e.Kind == audit.File }

// IsSetAside reports whether the event is a change to a protected file that postern moved aside. When a hook
// refuses such a change beforehand, the event has no Change.
func IsSetAside(e *audit.Event) bool {
	return e.Kind == audit.File && e.Reason == audit.Protected && e.Change != ""
}

// CommandLine joins args into a line for a POSIX shell, quoting them where needed.
func CommandLine(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		if words[i] = arg; i == 0 || !isOption(arg) {
			words[i] = ShellQuote(arg)
		}
	}
	return strings.Join(words, " ")
}

// isOption reports whether equals signs are the only special characters in arg. Such an argument needs no
// quotes unless it is the first word.
func isOption(arg string) bool {
	plain := strings.ReplaceAll(arg, "=", "-")
	return !strings.HasPrefix(arg, "=") && ShellQuote(plain) == plain
}

// actionSubject returns a file's path or a command line. The caller of a program can set its argv[0] to
// anything, so the short name is shown only if it agrees with the program's path.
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
	return textfile.Printable(cmp.Or(Shorten(s, maxSubject), map[audit.Kind]string{audit.Exec: "a command", audit.File: "a file"}[e.Kind]))
}

// ActionKey returns a string that is equal for two refused programs, files or signatures if one change would
// allow both. It returns "" for other events.
func ActionKey(e *audit.Event) string {
	switch {
	case e.Kind == audit.SSH, e.Kind == audit.Sign, e.Kind == audit.Login:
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
