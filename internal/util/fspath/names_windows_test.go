package fspath

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestWithinOnWindows(t *testing.T) {
	for path, want := range map[string]bool{`C:\Work`: true, `c:\work\a`: true, `C:\Workshop`: false, `D:\Work\a`: false} {
		if Within(path, `C:\Work`) != want {
			t.Errorf("%s: want %v", path, want)
		}
	}
	if got := Abbreviate(`C:\Users\me\a\b`, `C:\Users\me`); got != "~/a/b" || !Within(`C:\a`, `C:\`) {
		t.Errorf("got %s, or a drive holds nothing", got)
	}
}

func TestEverySpellingResolvesAlike(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	file := filepath.Join(dir, "Secret.env")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{file, strings.ToLower(file), filepath.ToSlash(file), file + ". ", file + "::$DATA", `\\?\` + file} {
		if route, err := Resolve(path); err != nil || route.Real != file || !route.Exists {
			t.Errorf("%s: got %v, %v", path, route, err)
		}
	}
}
