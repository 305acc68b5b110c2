//go:build linux

package credentials

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

func TestNothingInsideReachesThePage(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Net.Name("alias.test", "127.0.0.1")
		w.Policy("allow \"host\" {\nhosts = [\"localhost:*\", \"127.0.0.1:*\", \"0.0.0.0:*\", \"alias.test:*\"]\naddresses = [\"127.0.0.0/8\"]\n}")
		r := w.StartShell()
		page := w.Start(w.Command(e2e.Binary(), "ui", "--no-open"))
		w.Cleanup(func() { _ = page.Cmd.Process.Kill() })
		line, err := page.Stdout.ReadString('\n')
		w.Must(err)
		link, err := url.Parse(strings.TrimSpace(line))
		w.Must(err)
		w.Postern("allow", "localhost:"+link.Port()).Succeeds()
		clients := []string{
			"curl -sS", "curl -sS --noproxy ''", "curl -sS --noproxy '' -p", `curl -sS --unix-socket "$POSTERN_SOCKET"`,
			`curl -sS --noproxy '' -x "socks5h://${HTTP_PROXY#*//}"`,
		}
		for _, client := range clients {
			for _, host := range []string{"localhost", "127.0.0.1", "0.0.0.0", "alias.test"} {
				r.Do(fmt.Sprintf("%s -f 'http://%s:%s%s'", client, host, link.Port(), link.RequestURI())).Fails()
			}
		}
		for _, e := range w.Events() {
			if e.Kind == audit.Result {
				w.Errorf("something was dialled: %+v", e)
			}
		}
		w.WantLogged(audit.Event{Decision: audit.Deny, Reason: audit.Control})
		w.Outside("curl -sSf '" + link.String() + "'").Succeeds() // the token is unspent

		// Once the page is gone, even by a kill, the port is one like any other.
		w.Must(page.Cmd.Process.Kill())
		page.Wait()
		startDaemon(w, nil, "python3", "-m", "http.server", "-b", "127.0.0.1", link.Port())
		r.Do(e2e.GetUntilAllowed("http://localhost:" + link.Port() + "/")).Says("Directory listing")
		for _, client := range clients {
			r.Do(client + " -f http://localhost:" + link.Port() + "/").Succeeds()
		}
	})
}
