package proxy

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/policy"
)

func TestNoStretchOfTimeHasMoreThanTheRate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "policy.hcl")
	text := "allow \"a\" {\nhosts = [\"a.test\"]\nrate = \"2/m\"\n}\nallow \"b\" {\nhosts = [\"a.test\"]\nrate = \"4/h\"\n}"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	p, err := policy.Load(policy.Config{Files: []policy.File{{Layer: policy.User, Path: path}}})
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		rs := rateLimits{windows: map[ruleName]*connlimit.Window{}}
		start := time.Now()
		// A request that one rule refuses costs the other nothing.
		for _, step := range []struct{ at, wait int }{{0, 0}, {50, 0}, {59, 1}, {60, 0}, {61, 49}, {110, 0}, {200, 3400}, {3600, 0}} {
			time.Sleep(time.Until(start.Add(time.Duration(step.at) * time.Second)))
			if full, wait := rs.take(p.Rules()); wait != time.Duration(step.wait)*time.Second || (full == nil) != (wait == 0) {
				t.Errorf("after %d s: got %v, %v", step.at, full, wait)
			}
		}
	})
}
