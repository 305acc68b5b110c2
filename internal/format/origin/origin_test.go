package origin

import "testing"

func TestName(t *testing.T) {
	for _, c := range []struct {
		kind         Kind
		source, name string
		ok           bool
	}{
		{Preset, Preset.Named("github"), "github", true},
		{Preset, "preset:github:12", "github", true},
		{Bundle, "bundle:org/policy.hcl:3", "org/policy.hcl", true},
		{Preset, "bundle:org/presets/github.hcl", "", false},
		{Preset, "presets/github.hcl:1", "", false},
		{Preset, "preset", "", false},
	} {
		if name, ok := c.kind.Name(c.source); name != c.name || ok != c.ok || c.kind.Is(c.source) != c.ok {
			t.Errorf("%s.Name(%q) = %q, %t", c.kind, c.source, name, ok)
		}
	}
}
