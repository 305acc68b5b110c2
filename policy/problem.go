package policy

import (
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/postern/postern/internal/util/textfile"
)

// maxProblems bounds how many mistakes are shown for one policy.
const maxProblems = 20

// A Problem is a mistake in a policy, or a warning about one.
type Problem struct {
	Position Position
	Message  string // Message says what is wrong and how to fix it.
	Source   string // Source is the offending line. It is empty if the line may hold a secret.
}

func problemAt(at Position, format string, args ...any) Problem {
	return Problem{Position: at, Message: fmt.Sprintf(format, args...)}
}

// String returns the position and the message, and under them the source line.
func (p Problem) String() string {
	s := textfile.Printable(p.Position.String() + ": " + p.Message)
	if p.Source != "" {
		source := strings.ReplaceAll(p.Source, "\t", " ")
		s += fmt.Sprintf("\n  %4d | %s", p.Position.Line, textfile.Printable(fmt.Sprintf("%.200s", source)))
	}
	return s
}

// Problems is the error that Load returns for a policy with mistakes.
type Problems []Problem

func (ps Problems) Error() string {
	var lines []string
	for _, p := range ps[:min(len(ps), maxProblems)] {
		lines = append(lines, p.String())
	}
	if len(ps) > maxProblems {
		lines = append(lines, fmt.Sprintf("and %d more", len(ps)-maxProblems))
	}
	return strings.Join(lines, "\n")
}

// quoteLine returns line n of text for a message. A line that seems to spell
// a secret out is withheld, since messages end up in CI logs.
func quoteLine(text string, n int) string {
	for line := range strings.Lines(text) {
		if n--; n == 0 && !secretLike().MatchString(line) {
			return textfile.Trim(line)
		}
	}
	return ""
}

var secretLike = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(strings.Join([]string{
		`(?i)(secre|token|passw|key)\w*\s*[=:]\s*([^\w\s]|[\w.-]+\s*$|[\w.]*[-\d])`, // a literal value for a name like "token"
		`(?i)(bearer|basic)\s+[^{\s]`,
		`:[^/\s]*@`, // a password in a URL
		`[a-z][\w-]*\d[\w-]{12}|[\w-]{12}\d[\w-]*[a-z]`, // a long run of letters and digits
		`env\s*[=(]\s*"\w+-`,
	}, "|"))
})
