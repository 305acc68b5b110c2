//go:build linux

package truststore

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/postern/postern/internal/util/fspath"
)

func TestOnlyWholeCertificatesAreRead(t *testing.T) {
	const begin, end = "-----BEGIN CERTIFICATE-----\n", "-----END CERTIFICATE-----\n"
	const one, two, key = begin + "one\n" + end, begin + "two\n" + end, "-----BEGIN PRIVATE KEY-----\nkey\n-----END PRIVATE KEY-----\n"
	dir, _ := fspath.Real(t.TempDir())
	path := filepath.Join(dir, "roots.pem")
	for _, text := range []string{one + two, key + one + key + two + key, begin + key + one + end + begin + begin + two + begin + key} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if b, err := readBundle(path); err != nil || string(b.text) != one+two {
			t.Errorf("from %q: got %q, %v", text, b.text, err)
		}
	}
}
