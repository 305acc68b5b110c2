package project_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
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

// The first release wrote testdata/v1-trust.json when it trusted this policy. A later one must compute
// the same digest, or every user would have to trust their policies again.
func TestAPolicyThatTheFirstReleaseTrustedIsStillTrusted(t *testing.T) {
	record, err := os.ReadFile("testdata/v1-trust.json")
	if err != nil {
		t.Fatal(err)
	}
	path := fspath.AtRoot("postern.hcl")
	quoted, _ := json.Marshal(path)
	s := project.TrustStore{Dir: t.TempDir()}
	name := fmt.Sprintf("%x.json", sha256.Sum256([]byte(path)))
	if err := os.WriteFile(filepath.Join(s.Dir, name), bytes.Replace(record, []byte(`"/WORKSPACE/postern.hcl"`), quoted, 1), 0o600); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{"version = 1\n": true, "version = 1\n# edited\n": false} {
		pol, err := policy.Load(policy.Config{Files: []policy.File{{Layer: policy.Project, Path: path}}, Contents: map[string]string{path: text}})
		if err != nil {
			t.Fatal(err)
		}
		if digest, err := s.Digest(path); err != nil || (digest == pol.Documents()[0].Digest) != want {
			t.Errorf("%q: got the digest %q, %v; want a match: %v", text, digest, err, want)
		}
	}
}
