package lend

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

func TestACertificateIsFoundWhereClientsKeepIt(t *testing.T) {
	const docker = ".docker/certs.d/corp.test:8443/"
	for _, c := range []struct{ file, text, want string }{
		{docker + "client.cert", "", "Docker or Podman ~/" + docker + "client.cert ~/" + docker + "client.key"},
		{".docker/certs.d/corp.test/client.cert", "", ""},
		{".gitconfig", "[http \"https://corp.test:8443\"]\nsslCert = ~/me.pem\nsslKey = /me.key\nsslCAInfo = ~/ca.pem\n", "git ~/me.pem /me.key ~/ca.pem"},
		{".gitconfig", "[http \"https://other.test\"]\nsslCert = ~/me.pem\n", ""},
		{".curlrc", "\ufeffcert = \"/my certs/me.pem:phrase\"\r\n--key /me.key\r\n# cacert = /old.pem\r\n", "curl /my certs/me.pem /me.key"},
		{".curlrc", "cert = me.pem\n", ""},
	} {
		q := &ForgeRequest{Home: t.TempDir(), Planted: func(string) bool { return false }}
		q.Environ = []string{"HOME=" + q.Home, "PATH=" + os.Getenv("PATH")}
		path := filepath.Join(q.Home, c.file)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		} else if err := os.WriteFile(path, []byte(c.text), 0o600); err != nil {
			t.Fatal(err)
		}
		target, _ := policy.ParseTarget("corp.test:8443", 0)
		r, client := q.findCertificate(t.Context(), target)
		if got := strings.TrimSpace(strings.ReplaceAll(strings.Join([]string{client, r.Certificate, r.Key, r.CA}, " "), q.Home, "~")); got != c.want {
			t.Errorf("%s: got %q, want %q", c.file, got, c.want)
		}
	}
}
