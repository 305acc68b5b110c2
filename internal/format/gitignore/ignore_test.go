package gitignore_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/format/gitignore"
)

func TestFind(t *testing.T) {
	home := t.TempDir()
	dir := filepath.Join(home, "app")
	for name := range strings.FieldsSeq(".env .env.example a/.env a/b/.env.local a/key.pem build/x a/build ../lib/key ../real/diary") {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	if err := errors.Join(os.Symlink("real", home+"/notes"), os.Symlink(".", dir+"/loop")); err != nil {
		t.Fatal(err)
	}
	for patterns, want := range map[string]string{
		".env":                   ".env a/.env",
		"/.env":                  ".env",
		".env* !.env.example":    ".env a/.env a/b/.env.local",
		".env* !.env* .env":      ".env a/.env",
		".env* !**/b/**":         ".env .env.example a/.env",
		".env !/a/** .env.local": ".env a/b/.env.local",
		"build":                  "a/build build",
		"build/":                 "build",
		"a/*.pem":                "a/key.pem",
		"a/**/.env*":             "a/.env a/b/.env.local",
		"a/** !a/b !a/build":     "a/.env a/b/.env.local a/key.pem",
		"a/ !a/key.pem":          "a",
		"*.{pem,crt}":            "a/key.pem",
		"../lib/key":             "../lib/key",
		"~/notes/diary":          "../notes/diary",
		home + "/real/diary":     "../real/diary",
		home + "/lib/k*":         "../lib/key",
		home + "/real/d*":        "",
		"/usr":                   "",
		"absent":                 "",
	} {
		var got []string
		for _, path := range gitignore.Find(strings.Fields(patterns), dir, home, []string{home + "/lib"}) {
			rel, _ := filepath.Rel(dir, path)
			got = append(got, rel)
		}
		if slices.Sort(got); strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %q", patterns, got, want)
		}
	}
}
