package store

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, home string) *Store {
	t.Helper()
	s, err := Open([]string{"HOME=" + home, "DBUS_SESSION_BUS_ADDRESS=none"})
	must(t, err)
	return s
}

func wantEntry(t *testing.T, s *Store, kind Kind, name, want string) {
	t.Helper()
	if got, err := s.Get(kind, name); err != nil || string(got) != want {
		t.Errorf("%s %q is %q, %v; want %q", kind, name, got, err, want)
	}
}

func TestAnyNameAndData(t *testing.T) {
	s := open(t, t.TempDir())
	names := []string{"", "a", "A", "../key", "a b\n\"c\"", "ключ", "\xff\x00", strings.Repeat("long", 500)}
	for _, name := range names {
		must(t, s.Put(Secret, name, []byte("old")))
		must(t, s.Put(Secret, name, []byte("plain\x00\n"+name)))
		must(t, s.Put(Token, name, nil))
	}
	slices.Sort(names)
	if got, err := s.List(Secret); err != nil || !slices.Equal(got, names) {
		t.Errorf("listed %q, %v", got, err)
	}
	for _, name := range names {
		wantEntry(t, s, Secret, name, "plain\x00\n"+name)
		if raw, err := os.ReadFile(s.path(Secret, name)); err != nil || bytes.Contains(raw, []byte("plain")) {
			t.Errorf("the file of %q is %q, %v", name, raw, err)
		}
		must(t, s.Delete(Secret, name))
		if _, err := s.Get(Secret, name); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%q after Delete: %v", name, err)
		}
		wantEntry(t, s, Token, name, "")
	}
}

// fixture is a store as version 1 wrote it. Its key guards nothing.
func fixture(t *testing.T) *Store {
	t.Helper()
	s := open(t, t.TempDir())
	must(t, os.CopyFS(s.dir, os.DirFS("testdata/v1")))
	must(t, os.Chmod(s.keyPath(), 0o600))
	return s
}

func edit(t *testing.T, from, to, old, replacement string) {
	t.Helper()
	raw, err := os.ReadFile(from)
	must(t, err)
	must(t, os.WriteFile(to, bytes.Replace(raw, []byte(old), []byte(replacement), 1), 0o600))
}

// wantFailure wants an error that can't be taken for an absent entry.
func wantFailure(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), want) ||
		strings.Contains(err.Error(), "made-up") || strings.Contains(err.Error(), "AGE-SECRET") {
		t.Errorf("got %v, want a failure with %q", err, want)
	}
}

func getError(s *Store, kind Kind, name string) error {
	_, err := s.Get(kind, name)
	return err
}

func TestVersion1(t *testing.T) {
	s := fixture(t)
	wantEntry(t, s, Secret, "api", "made-up-secret")
	wantEntry(t, s, Secret, `ключ "2"`, "two\nlines")
	wantEntry(t, s, Token, "api", "made-up-token")
	wantEntry(t, s, Login, "agent", "made-up-login")
	if got, err := s.List(Secret); err != nil || !slices.Equal(got, []string{"api", `ключ "2"`}) {
		t.Errorf("listed %q, %v", got, err)
	}
}

func TestReadingAnEmptyStoreMakesNothing(t *testing.T) {
	home := t.TempDir()
	s := open(t, home)
	if err := getError(s, Secret, "a"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	names, err := s.List(Secret)
	must(t, errors.Join(err, s.Delete(Secret, "a")))
	if made, _ := os.ReadDir(home); len(made)+len(names) > 0 {
		t.Errorf("made %v and listed %q", made, names)
	}
	_, err = Open([]string{"HOME=relative"})
	wantFailure(t, err, "HOME")
}

func TestAnEntryCannotPassForAnother(t *testing.T) {
	s := fixture(t)
	for _, heading := range []string{`secret "api"`, `secret "other"`} {
		edit(t, s.path(Secret, "api"), s.path(Secret, "other"), `secret "api"`, heading)
		wantFailure(t, getError(s, Secret, "other"), "another name")
	}
	edit(t, s.path(Token, "api"), s.path(Secret, "other"), `token "api"`, `secret "other"`)
	wantFailure(t, getError(s, Secret, "other"), "another name")
	edit(t, s.path(Token, "api"), s.path(Secret, "api"), `token "api"`, `secret "api"`)
	wantFailure(t, getError(s, Secret, "api"), "another name")

	// The control: copied back to its own name, it opens.
	edit(t, s.path(Secret, "api"), s.path(Token, "api"), `secret "api"`, `token "api"`)
	wantEntry(t, s, Token, "api", "made-up-token")
}

func TestDamageIsReportedAndStaysInItsEntry(t *testing.T) {
	s := fixture(t)
	path := s.path(Secret, "api")
	whole, err := os.ReadFile(path)
	must(t, err)
	for size := range slices.Backward(whole) {
		must(t, os.Truncate(path, int64(size)))
		wantFailure(t, getError(s, Secret, "api"), "damaged")
	}
	names, err := s.List(Secret)
	if wantFailure(t, err, filepath.Base(path)); len(names) != 1 {
		t.Errorf("listed %q", names)
	}
	must(t, s.Put(Secret, "api", []byte("anew")))
	wantEntry(t, s, Secret, "api", "anew")
}

func TestANewerVersionSaysSoAndIsKept(t *testing.T) {
	s := fixture(t)
	edit(t, s.path(Secret, "api"), s.path(Secret, "api"), "postern-store 1", "postern-store 2")
	wantFailure(t, getError(s, Secret, "api"), "newer version")
	wantFailure(t, s.Put(Secret, "api", nil), "newer version")
	_, err := s.List(Secret)
	wantFailure(t, err, "newer version")

	edit(t, s.keyPath(), s.keyPath(), "postern-store 1", "postern-store 2")
	wantFailure(t, getError(s, Token, "api"), "newer version")
	wantFailure(t, s.Put(Token, "new", nil), "newer version")
}

func TestNoKeyIsMadeInPlaceOfALostOne(t *testing.T) {
	for want, spoil := range map[string]func(path string){
		"is missing":  func(path string) { must(t, os.Remove(path)) },
		"is damaged,": func(path string) { must(t, os.Truncate(path, 0)) },
		"is damaged;": func(path string) { edit(t, path, path, "KEY-1", "KEY-1Q") },
		"chmod 600":   func(path string) { must(t, os.Chmod(path, 0o644)) },
	} {
		s := fixture(t)
		spoil(s.keyPath())
		before, _ := os.ReadFile(s.keyPath())
		wantFailure(t, getError(s, Secret, "api"), want)
		wantFailure(t, s.Put(Secret, "new", nil), want)
		if after, _ := os.ReadFile(s.keyPath()); !bytes.Equal(before, after) {
			t.Errorf("%s: the key file was replaced", want)
		}
	}
}

func TestAStoreThatWasReplacedIsWrittenWithItsOwnKey(t *testing.T) {
	home := t.TempDir()
	s := open(t, home)
	must(t, s.Put(Token, "a", []byte("first")))
	must(t, os.RemoveAll(s.dir))
	must(t, open(t, home).Put(Token, "b", nil))
	must(t, s.Put(Token, "a", []byte("second")))
	wantEntry(t, open(t, home), Token, "a", "second")
}

// This test binary links no keyring driver, like a program that embeds the proxy.
func TestWithoutAKeyringDriverNoKeyIsMadeOrReplaced(t *testing.T) {
	s, err := Open([]string{"HOME=" + t.TempDir()})
	must(t, err)
	wantFailure(t, s.Put(Token, "a", nil), "broker/secretservice")
	if _, err := os.Stat(s.keyPath()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a key file was made unasked: %v", err)
	}

	// A key file without the private key says that the keyring has it.
	s = fixture(t)
	k, err := s.readKeyFile()
	must(t, err)
	edit(t, s.keyPath(), s.keyPath(), k.private, "")
	before, _ := os.ReadFile(s.keyPath())
	const want = "its key is in the keyring, but this program has no keyring support"
	wantFailure(t, getError(s, Secret, "api"), want)
	wantFailure(t, s.Put(Secret, "new", nil), want)
	if after, _ := os.ReadFile(s.keyPath()); !bytes.Equal(before, after) {
		t.Error("the key file was replaced")
	}
}
