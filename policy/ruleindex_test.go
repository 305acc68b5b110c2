package policy

import (
	"fmt"
	"slices"
	"testing"
)

func TestTheIndexFindsEveryRuleForAHost(t *testing.T) {
	entries := []string{
		"*", "a.test", ".a.test", "*.a.test", "x-*.a.test", "s.*.a.test", "b.a.test:8443", "localhost:1", "127.0.0.1:2",
		"10.0.0.0/8", "10.1.2.3", "2001:db8::/32", "other.test",
	}
	var text string
	for i, e := range entries {
		text += fmt.Sprintf("allow \"%d\" { hosts = [%q] }\ndeny \"%d\" { hosts = [%q] }\n", i, e, i, e)
	}
	p, err := Load(Config{Answers: text})
	if err != nil {
		t.Fatal(err)
	}
	index := indexRules(p.Rules())
	for _, name := range []string{"a.test", "b.a.test", "x-1.a.test", "s.r.a.test", "localhost", "127.0.0.1", "10.1.2.3", "10.9.9.9", "2001:db8::1", "none.test"} {
		h, _ := ParseHost(name)
		near := index.near(h)
		for _, r := range p.Rules() {
			if r.namesSomePort(h) && !slices.Contains(near, r) {
				t.Errorf("%s is missing for %s", r, name)
			}
		}
		if name == "none.test" && len(near) != 2 {
			t.Errorf("%s has %d rules near it", name, len(near))
		}
	}
}
