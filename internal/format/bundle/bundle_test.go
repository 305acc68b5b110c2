package bundle

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"aead.dev/minisign"
)

func testKey(t testing.TB, seed byte) (minisign.PrivateKey, []string) {
	t.Helper()
	public, key, err := minisign.GenerateKey(bytes.NewReader(bytes.Repeat([]byte{seed}, 32)))
	if err != nil {
		t.Fatal(err)
	}
	return key, []string{public.String()}
}

func sample() *Bundle {
	return &Bundle{Name: "org", Serial: 7, Expires: time.Date(2027, 1, 31, 0, 0, 0, 0, time.UTC), Files: map[string][]byte{
		"policy.hcl":        []byte("use = [\"wiki\"]\n\nallow \"vendors\" { hosts_file = \"lists/a b.txt\" }\n"),
		"lists/a b.txt":     []byte("vendor.example\n"),
		"presets/wiki.hcl":  []byte(`allow "wiki" { hosts = ["wiki.example"] }`),
		"presets/empty.hcl": {},
	}}
}

func fixture(t testing.TB) []byte {
	t.Helper()
	file, err := os.ReadFile("testdata/v1.bundle")
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestFormatVersion1AlwaysOpens(t *testing.T) {
	_, keys := testKey(t, 1)
	_, others := testKey(t, 2)
	b, signer, err := Open(fixture(t), append(others, keys...))
	if err != nil || signer != keys[0] || !reflect.DeepEqual(b, sample()) {
		t.Errorf("got %+v by %s, %v", b, signer, err)
	}
	if _, _, err := Open(fixture(t), others); err == nil || !strings.Contains(err.Error(), KeyID(keys[0])) {
		t.Errorf("with another key: %v", err)
	}
}

func TestEveryByteIsCovered(t *testing.T) {
	_, keys := testKey(t, 1)
	file := fixture(t)
	for i := range file {
		changed := slices.Clone(file)
		changed[i] ^= 1
		for what, spoiled := range map[string][]byte{
			"a change": changed, "a cut": file[:i], "a carriage return": slices.Insert(slices.Clone(file), i+1, '\r'),
		} {
			if _, _, err := Open(spoiled, keys); err == nil {
				t.Errorf("%s at byte %d went unnoticed", what, i)
			}
		}
	}
}

func TestASignatureMakesNoBadBundleGood(t *testing.T) {
	key, keys := testKey(t, 1)
	const good = "postern-bundle 1\nname org\nserial 1\nexpires never\nfile 1 policy.hcl\nfile 1 z\n\nab"
	if _, _, err := Open(sign([]byte(good), "", key), keys); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ old, bad, want string }{
		{"bundle 1", "bundle 2", "needs a newer postern"},
		{"name org", "name ../org", "can't name a bundle"},
		{"serial 1", "serial 0", "at least 1"},
		{"serial 1", "serial 1\nserial 2", "not a bundle"},
		{"never", "soon", "not a bundle"},
		{"never", "never\nlater key", "not a bundle"},
		{"1 z", "1 z/../../x", "can't be a path"},
		{"1 z", "1 z\x1b[2J", "can't be a path"},
		{"file 1 policy", "file 0 /etc/passwd\nfile 1 policy", "can't be a path"},
		{"1 z", "1 policy.hcl", "not a bundle"},
		{"1 z", "-1 z", "not a bundle"},
		{"1 z", "99999999999 z", "not a bundle"},
		{"\nab", "\nabc", "not a bundle"},
		{"policy.hcl", "other.hcl", "no policy.hcl"},
	} {
		if _, _, err := Open(sign([]byte(strings.Replace(good, c.old, c.bad, 1)), "", key), keys); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %q", c.bad, err, c.want)
		}
	}
}

func TestLimits(t *testing.T) {
	key, _ := testKey(t, 1)
	large, many := sample(), sample()
	large.Files["large"] = make([]byte, MaxSize)
	for n := range maxFiles {
		many.Files[fmt.Sprint(n)] = nil
	}
	for want, b := range map[string]*Bundle{"32 MiB": large, "1000 files": many} {
		if _, err := b.Sign(key); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestASourceTakesNoKeyAndNothingFromOutside(t *testing.T) {
	dir := t.TempDir()
	secret, _, err := NewKey("")
	if err != nil {
		t.Fatal(err)
	}
	outside := filepath.Join(t.TempDir(), "list")
	for path, data := range map[string]string{
		dir + "/policy.hcl": "", dir + "/org.key": string(secret), dir + "/ca.pem": "-----BEGIN EC PRIVATE KEY-----\n", outside: "a.example",
	} {
		if err := os.WriteFile(path, []byte(data), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for link, target := range map[string]string{"out": outside, "in": "policy.hcl"} {
		if err := os.Symlink(target, filepath.Join(dir, link)); err != nil {
			t.Fatal(err)
		}
	}
	s, err := NewSource(dir)
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{"org.key": "secret key", "ca.pem": "secret key", "out": "outside", "../x": "can't be a path", "in": "<nil>"} {
		if _, err := s.Read(path); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
	if got := (&Bundle{Files: s.Files}).Paths(); !slices.Equal(got, []string{"in", "policy.hcl"}) {
		t.Errorf("it has %q", got)
	}
}

// FuzzOpen also gives its input to decode, which only a signer can reach through Open.
func FuzzOpen(f *testing.F) {
	_, keys := testKey(f, 1)
	file := fixture(f)
	f.Add(file)
	f.Add(sample().encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, _, err := Open(data, keys); err == nil && !bytes.Equal(data, file) {
			t.Error("a file that nobody signed was opened")
		}
		if b, err := decode(data); err == nil && !bytes.Equal(b.encode(), data) {
			t.Errorf("%q is a second spelling of %q", data, b.encode())
		}
	})
}
