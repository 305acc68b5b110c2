package project_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/internal/workspace/project"
)

func TestStoredRecords(t *testing.T) {
	// Name and content are those of the first release, and must open in every later one.
	const name = "0c6c18235a9b4d6cc3af689c2582147d90e8944101790a5faa7f7e0120ce473d.json"
	const v1 = `{"v":1,"path":"/srv/app/postern.hcl","digest":"abc","time":"2026-01-02T03:04:05Z"}`
	for content, want := range map[string]string{
		v1:                                     "abc",
		v1[:30]:                                "damaged",
		strings.Replace(v1, "app", "other", 1): "damaged",
		`{"v":2,"digest":["abc"]}`:             "newer postern",
	} {
		s := project.TrustStore{Dir: t.TempDir()}
		if err := os.WriteFile(filepath.Join(s.Dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := s.Digest("/srv/app/postern.hcl")
		if got != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %q, %v", content, got, err)
		}
	}
}
