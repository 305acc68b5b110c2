package explain

import (
	"fmt"
	"net"
	"strconv"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/util/textfile"
)

// sshSubject names an SSH login. The agent knows a server only by its host key, so the event has a host only
// if a credential names that server.
func sshSubject(e *audit.Event) string {
	switch {
	case e.Host != "":
		return textfile.Printable(fmt.Sprintf("ssh %s@%s", e.User, net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port)))))
	case e.User != "":
		return textfile.Printable("an SSH login as " + e.User)
	}
	return "a request to the SSH agent"
}

// sshFix is Fix for SSH events. own is false if the advice for a refused connection applies instead.
func sshFix(e *audit.Event) (fix string, own bool) {
	switch {
	case e.Reason == audit.WrongUser:
		return textfile.Printable(fmt.Sprintf("to allow it, add the user to users in %s at %s", e.Rule, e.Source)), true
	case e.Reason == audit.HostKey && e.Host == "":
		return "to allow it, name the host in an ssh credential, and have its key in your known_hosts outside the sandbox", true
	}
	return "", e.Reason != audit.ByRule && e.Reason != audit.Expired && e.Reason != audit.Limit
}
