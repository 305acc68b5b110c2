package describe

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/policy"
)

func TestWrittenCitesEachLineAndQuotesNoSecret(t *testing.T) {
	path := fspath.AtRoot("policy.hcl")
	pol, err := policy.Load(policy.Config{Files: []policy.File{{Layer: policy.User, Path: path}}, Contents: map[string]string{path: `
allow "docs" { hosts = ["docs.example.com"] }
environment {
  set = { API_TOKEN = "hunter2", COLOR = "blue" }
}
approver { url = "https://chat.example.com/hooks/hunter2" }
resources { memory = "2GiB" }
filesystem { workspace = "read" }
filesystem { workspace = "write" }
`}})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, e := range Written(pol, filepath.Base) {
		got = append(got, fmt.Sprint(e.Source, " ", e))
	}
	want := []string{
		"policy.hcl:2 allow.docs: docs.example.com",
		"policy.hcl:8 makes the workspace read-only",
		"policy.hcl:4 sets API_TOKEN=…",
		`policy.hcl:4 sets COLOR="blue"`,
		"policy.hcl:7 limits memory to 2GiB",
		"policy.hcl:6 sends questions to https://chat.example.com/…",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if all := Of(pol, filepath.Base); len(all) <= len(want) || all[0].String() != "mode: enforce" {
		t.Errorf("Of lacks the defaults: %v", all)
	}
}
