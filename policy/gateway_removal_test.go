package policy_test

import (
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

func TestRulesLeftBehindKeepNoClientServed(t *testing.T) {
	const rules = "client \"ci\" {\n allow \"more\" { hosts = [\"more.test\"] }\n}\n"
	load := func(running *policy.Policy, admin, project string) (*policy.Policy, error) {
		return policy.Load(policy.Config{
			Files:    []policy.File{{Layer: policy.Admin, Path: "/admin.hcl"}, {Layer: policy.Project, Path: "/project.hcl"}},
			Contents: map[string]string{"/admin.hcl": admin, "/project.hcl": project}, Running: running,
		})
	}
	running, err := load(nil, "client \"ci\" {\n certificate { names = [\"ci\"] }\n}\n", rules)
	if err != nil || clientNamed(running, "ci") == nil {
		t.Fatalf("at the start: %v", err)
	}
	for i := range 2 {
		if running, err = load(running, "\n", rules); err != nil || clientNamed(running, "ci") != nil {
			t.Fatalf("reload %d kept the client: %v", i, err)
		}
	}
	if _, err := load(running, "\n", strings.Replace(rules, "ci", "misspelt", 1)); err == nil {
		t.Error("a reload took rules for a name that was never a client's")
	}
	if _, err := load(nil, "\n", rules); err == nil {
		t.Error("a start took rules for nobody")
	}
}
