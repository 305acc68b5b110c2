//go:build linux

package boundary

import (
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

func TestTheSocketIsADoor(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		for _, scheme := range []string{"http", "https"} {
			curl := e2e.NoProxy + `curl -sS --unix-socket "$POSTERN_SOCKET" ` + scheme
			w.Inside(curl+"://docs.test/", "--allow", "docs.test").Prints("hello from docs.test")
			w.WantLogged(audit.Event{Door: audit.SocketDoor, Decision: audit.Allow, Host: "docs.test"})
			w.Inside(curl+"://other.test/", "--allow", "docs.test").Omits("hello")
			w.WantLogged(audit.Event{Door: audit.SocketDoor, Decision: audit.Deny, Host: "other.test"})
		}
		if got := strings.Join(w.Net.Questions(), " "); got != "docs.test" {
			w.Errorf("DNS was asked about %s", got)
		}
	})
}
