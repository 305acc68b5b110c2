package describe

import "github.com/postern/postern/policy"

// Where returns the place of each value of the list with a key, such as "filesystem.hide".
func Where(pol *policy.Policy, key string, values []string) []policy.Position {
	return locate(pol).ofEach(key, values)
}

// WhereLast returns the place that decides a single value, such as "resources.processes".
func WhereLast(pol *policy.Policy, key string) policy.Position { return locate(pol).last(key) }
