package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/glob"
	"github.com/postern/postern/policy/internal/hclfile"
)

// identityPatterns match the identities of a gateway's clients. In each, * matches
// any text. A pattern that begins with ! excludes, wherever it is in the list.
type identityPatterns []string

// AllowsSubject reports whether a token's subject is among the block's subjects, or the block lists none.
func (t ClientToken) AllowsSubject(subject string) bool {
	identities := []string{subject}
	return t.subjects == nil || subject != "" && t.subjects.includes(identities) && !t.subjects.excludes(identities)
}

func (p identityPatterns) includes(identities []string) bool {
	return slices.ContainsFunc(p, func(pattern string) bool {
		return !isException(pattern) && slices.ContainsFunc(identities, glob.New(pattern).Match)
	})
}

// excludes ignores case, because a restriction matches broadly.
func (p identityPatterns) excludes(identities []string) bool {
	return slices.ContainsFunc(p, func(pattern string) bool {
		return isException(pattern) && slices.ContainsFunc(identities, func(identity string) bool {
			return glob.New(foldName(pattern[1:])).Match(foldName(identity))
		})
	})
}

// readIdentityPatterns refuses an exception that excludes nobody, because a typo there would let a client in.
func (f *fileLoader) readIdentityPatterns(v hclfile.Value) []string {
	items := v.RawList()
	patterns := texts(items)
	for _, item := range items {
		excluded, negated := strings.CutPrefix(item.Text, "!")
		switch {
		case !negated:
		case excluded == "" || excluded[0] == ' ' || excluded[0] == '!':
			f.Fail(item.Line, fmt.Sprintf(`%.100q: write the pattern right after one "!"`, item.Text))
		case !slices.ContainsFunc(patterns, func(p string) bool {
			return !isException(p) && glob.New(foldName(p)).Overlaps(glob.New(foldName(excluded)))
		}):
			f.Fail(item.Line, fmt.Sprintf("%.100q excludes nobody, as no other pattern in this list matches it", item.Text))
		}
	}
	return patterns
}
