package explain

import (
	"fmt"
	"net"
	"strconv"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/util/textfile"
)

// loginSubject names a log-in to a database as USER@HOST:PORT/DATABASE, with as much of that as is known.
func loginSubject(e *audit.Event) string {
	s := net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port)))
	if e.User != "" {
		s = e.User + "@" + s
	}
	if e.Database != "" {
		s += "/" + e.Database
	}
	return textfile.Printable(s)
}

// loginFix is Fix for a log-in to a database.
func loginFix(e *audit.Event) string {
	switch e.Reason {
	case audit.ForeignKey:
		return "give the client the placeholder as its password; the credential's env or url_env has it"
	case audit.WrongUser:
		return "to allow it, give that user a credential of its own"
	case audit.WrongDatabase:
		return textfile.Printable(fmt.Sprintf("to allow it, add it to databases in %s at %s", e.Rule, e.Source))
	default:
		return ""
	}
}
