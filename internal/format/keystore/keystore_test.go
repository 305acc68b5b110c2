package keystore

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/test/testnet"
)

// root makes a CA certificate that is padded by about size bytes.
func root(t *testing.T, name string, size int) []byte {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, NotAfter: time.Now().Add(time.Hour),
		ExtraExtensions: []pkix.Extension{{Id: []int{2, 999}, Value: make([]byte, size)}},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	return der
}

// A bench is a directory in which the formats' own tools run.
type bench struct {
	*testing.T
	dir string
}

func (b bench) write(name string, data []byte) {
	if err := os.WriteFile(filepath.Join(b.dir, name), data, 0o600); err != nil {
		b.Fatal(err)
	}
}

func (b bench) run(program string, args ...string) string {
	b.Helper()
	if _, err := exec.LookPath(program); err != nil {
		testnet.Skip(b, program+" is not installed")
	}
	cmd := exec.Command(program, args...)
	cmd.Dir = b.dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		b.Fatalf("%s: %v\n%s", program, err, out)
	}
	return string(out)
}

func fingerprint(der []byte) string {
	return strings.ReplaceAll(fmt.Sprintf("% X", sha256.Sum256(der)), " ", ":")
}

func TestExternalExtendJavaKeepsWhatKeytoolTrusts(t *testing.T) {
	for name, format := range map[string]string{
		"JKS": "-storetype JKS",
		// This is how a JDK's own cacerts is made.
		"PKCS12": "-storetype PKCS12 -J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE -J-Dkeystore.pkcs12.macAlgorithm=NONE",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := bench{t, t.TempDir()}
			keytool := func(args string) string {
				return b.run("keytool", strings.Fields("-J-Duser.language=en -storepass changeit "+args)...)
			}
			own, added := root(t, "own", 0), root(t, "added", 0)
			b.write("own.der", own)
			keytool(format + " -keystore old -genkeypair -alias secret -keyalg EC -dname CN=secret -keypass changeit")
			keytool(format + " -keystore old -importcert -noprompt -alias vendor -file own.der")
			old, _ := os.ReadFile(filepath.Join(b.dir, "old"))
			store, err := ExtendJava(slices.Clone(old), nil)
			if err == nil {
				// Now it is JKS without keys, which is extended in place.
				store, err = ExtendJava(store, [][]byte{added})
			}
			if err != nil {
				t.Fatal(err)
			}
			b.write("new", store)
			list := keytool("-list -keystore new")
			for _, want := range []string{"contains 2 entries", "vendor,", fingerprint(own), fingerprint(added)} {
				if !strings.Contains(list, want) {
					t.Errorf("want %q in\n%s", want, list)
				}
			}

			// A store in the private home is the sandbox's to damage.
			for i := range old {
				if _, err := ExtendJava(old[:i], nil); err == nil {
					t.Fatalf("took a store that was cut at byte %d", i)
				}
				damaged := slices.Clone(old)
				damaged[i] = 0xff
				if store, _ := ExtendJava(damaged, nil); bytes.Contains(store, []byte("secret")) {
					t.Fatalf("with byte %d damaged, the key's entry came along", i)
				}
			}
		})
	}
}

func TestExternalNSSIsReadBySQLiteAndCertutil(t *testing.T) {
	for _, c := range []struct{ count, size, want int }{{1, 0, 1}, {100, 1000, 100}, {450, 7500, 400}} {
		b := bench{t, t.TempDir()}
		var roots [][]byte
		for i := range c.count {
			roots = append(roots, root(t, fmt.Sprint("root ", i), c.size))
		}
		b.write("cert9.db", NSS(append(roots, []byte("no certificate"), root(t, "too large", 9000))))
		if out := b.run("python3", "-c", `import sqlite3; print(*sqlite3.connect("cert9.db").execute("pragma integrity_check"))`); out != "('ok',)\n" {
			t.Errorf("with %d roots, SQLite finds %s", c.count, out)
		}
		// -X opens it for writing, as Chromium does.
		if got := strings.Count(b.run("certutil", "-L", "-X", "-d", "sql:."), " C,, "); got != c.want {
			t.Errorf("of %d roots NSS trusts %d, want %d", c.count, got, c.want)
		}
	}
}
