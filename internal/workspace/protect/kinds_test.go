package protect

import (
	"strings"
	"testing"
)

// The quick tests before the table must not pass over any of its names.
func TestEveryNameInTheTableIsFound(t *testing.T) {
	for _, rows := range protected() {
		for _, r := range rows {
			name := r.name
			if strings.HasSuffix(name, "/") {
				name += "file"
			}
			for _, rel := range []string{name, "a/b/" + name, strings.ToUpper(name)} {
				if ByDefault(rel) == "" {
					t.Errorf("%s is not protected", rel)
				}
			}
			if rel := "node_modules/a/" + name; ByDefault(rel) != "" {
				t.Errorf("%s is protected", rel)
			}
		}
	}
}
