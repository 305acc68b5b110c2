//go:build linux

package network

import (
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

func TestSOCKS(t *testing.T) {
	const door = `"${HTTP_PROXY#http://}" `
	e2e.EachUser(t, func(w *e2e.World) {
		w.Env = append(w.Env, "API_KEY="+e2e.Key)
		w.Policy(e2e.Credential("api", "api.test", "") + `allow "docs" { hosts = ["docs.test", "docs.test:7000"] }`)
		for _, url := range []string{"https://other.test/", "https://203.0.113.10/", "https://[2001:db8::2]/", "https://docs.test:8443/"} {
			// 2 is "not allowed by the rules".
			w.Inside("curl -sS --socks5-hostname "+door+url).Fails().Says("(2)", "postern: blocked")
			w.WantLogged(audit.Event{Kind: audit.Connect, Door: audit.ProxyDoor, Decision: audit.Deny})
		}
		for name, request := range map[string]string{
			"only CONNECT": `\5\1\0\5\3\0\3\x09docs.test\0\x35`,
			"valid host":   `\5\1\0\5\1\0\3\x0bdocs.test\r\n\1\xbb`,
			"no address":   `\5\1\0\5\1\0\7`,
			"SOCKS4":       `\4\1\0\x50\1\2\3\4\0`,
			"only logins":  `\5\1\1`,
		} {
			w.Inside(e2e.Python(`import os, socket
s = socket.socket(socket.AF_UNIX); s.connect(os.environ["POSTERN_SOCKET"]); s.send(b"` + request + `"); print(s.makefile("rb").read())`)).Says(name)
		}
		w.WantNoPackets()

		// With --socks5 the client looks the name up, and sends its fake IP.
		for _, client := range []string{"--socks5-hostname ", "--socks5 ", "--proxy-user a:b --socks5-basic --socks5 "} {
			for _, url := range []string{"https://docs.test/", "http://docs.test/", "https://api.test/"} {
				w.Inside("curl -sS " + client + door + url).Says("hello")
			}
		}
		if got := strings.Join(w.RequestsWithKey(), ","); got != "GET api.test/,GET api.test/,GET api.test/" {
			w.Errorf("the key went to %s", got)
		}
		w.Inside("curl -sS --socks5-hostname " + door + "--connect-to other.test:443:docs.test:443 https://other.test/").Fails()
		w.WantLogged(audit.Event{Reason: audit.ServerName})
		w.Inside("curl -sS --socks5-hostname " + door + "http://docs.test:7000/").Says("(5)").Omits("blocked")
	})
}
