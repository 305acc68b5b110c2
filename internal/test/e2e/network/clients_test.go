//go:build linux

package network

import (
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

func TestTLSIsEndedOnlyForAReason(t *testing.T) {
	const issuer = "curl -sSv https://docs.test/ 2>&1 | grep issuer:"
	e2e.EachUser(t, func(w *e2e.World) {
		w.Inside(issuer, "--allow", "docs.test").Says(testnet.Issuer)
		w.Policy("allow \"docs\" {\nhosts = [\"docs.test\"]\nmethods = [\"GET\"]\n}")
		w.Inside(issuer).Says("postern CA")

		// The system bundle alone is enough for a client that reads no variable.
		w.Inside("env -i curl -sS https://docs.test/").Prints("hello from docs.test")
		w.Inside(e2e.Python(`import ssl, socket
c = ssl.create_default_context(); c.verify_flags |= ssl.VERIFY_X509_STRICT
c.wrap_socket(socket.create_connection(("docs.test", 443)), server_hostname="docs.test")`)).Succeeds()

		w.Write("other-ca.pem", string(w.Net.CA()))
		w.Inside("curl -sS --cacert other-ca.pem https://docs.test/").Fails().Says("must trust postern's CA")
		w.WantLogged(audit.Event{Kind: audit.Result, Reason: audit.Handshake})
	})
}

func TestPythonReachesAnAllowedHost(t *testing.T) {
	script := e2e.Python(`import urllib.request as u; print(u.urlopen("https://docs.test/").read().decode())`)
	e2e.EachUser(t, func(w *e2e.World) {
		for _, inspect := range []string{"", "inspect = true"} {
			w.Policy("allow \"docs\" {\nhosts = [\"docs.test\"]\n" + inspect + "\n}")
			for door, prefix := range map[audit.Door]string{audit.ProxyDoor: "", audit.DirectDoor: e2e.NoProxy} {
				w.Inside(prefix + script).Succeeds().Prints("hello from docs.test").Omits("postern:")
				w.WantLogged(audit.Event{Door: door, Decision: audit.Allow, Host: "docs.test", Rule: "allow.docs"})
			}
		}
	})
}
