package describe

import (
	"slices"

	"github.com/postern/postern/policy"
)

// PlaceOfPattern returns where a pattern of a key such as "filesystem.hide" is
// written. lists is the key's value, and the pattern is lists[list][index].
func PlaceOfPattern(pol *policy.Policy, key string, lists [][]string, list, index int) policy.Position {
	return locate(pol).ofEach(key, slices.Concat(lists...))[len(slices.Concat(lists[:list]...))+index]
}

// PlaceOfSetting returns where a key with a single value is last written.
func PlaceOfSetting(pol *policy.Policy, key string) policy.Position { return locate(pol).last(key) }
