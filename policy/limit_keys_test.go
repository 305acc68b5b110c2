package policy_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

const relationsFile = "testdata/limit_relations.txt"

// keyFinder learns the keys of the policy format from the loader's own
// complaints, so that no list of them can fall behind the code.
type keyFinder map[string]bool // by BLOCK.KEY, or by KEY at the top level

// complaint returns what follows mark in a mistake that text makes, within the blocks that open begins.
func complaint(open, text, mark string) (string, bool) {
	_, err := policy.Load(layered(open+text+"\n"+strings.Repeat("}\n", strings.Count(open, "{")-strings.Count(open, "}")), ""))
	problems, _ := errors.AsType[policy.Problems](err)
	for _, p := range problems {
		if _, rest, ok := strings.Cut(p.Message, mark); ok {
			return rest, true
		}
	}
	return "", false
}

func (found keyFinder) search(prefix, open string) (hasKeys bool) {
	const nonsense = "zzzzzzzzzzzzzzzz"
	rest, _ := complaint(open, nonsense+" = 1", nonsense)
	_, choices, ok := strings.Cut(rest, "the choices are ")
	if !ok {
		return false
	}
	for name := range strings.SplitSeq(choices, ", ") {
		inner := open + name + " {\n"
		if _, labelled := complaint(open, name+" {}", name+" needs one label"); labelled {
			inner = open + name + " \"x\" {\n"
		}
		_, isKey := complaint(open, name+" {}", fmt.Sprintf("%q is a key, not a block", name))
		// A block that lists no keys needs a row of its own.
		if isKey || prefix == "limit." || !found.search(name+".", inner) {
			found[prefix+name] = true
		}
	}
	return true
}

func TestEveryKeyHasARelationToTheLimit(t *testing.T) {
	keys := keyFinder{}
	keys.search("", "")
	text, err := os.ReadFile(relationsFile)
	if err != nil {
		t.Fatal(err)
	}
	stated := map[string]bool{}
	for line := range strings.Lines(string(text)) {
		row := strings.Fields(line)
		if len(row) == 0 || strings.HasPrefix(row[0], "#") {
			continue
		}
		stated[row[0]] = true
		switch {
		case !keys[row[0]]:
			t.Errorf("%s has a row for %s, which is no key", relationsFile, row[0])
		case len(row) == 2 && slices.Contains([]string{"narrows", "rule", "final"}, row[1]):
		case len(row) == 2 && strings.HasPrefix(row[1], "limit.") && keys[row[1]]:
		case len(row) > 2 && row[1] == "free:":
		default:
			t.Errorf("%s: %q states none of the relations that the top of the file lists", relationsFile, strings.TrimSpace(line))
		}
	}
	for key := range keys {
		if !stated[key] && !strings.HasPrefix(key, "limit.") {
			t.Errorf("%s has no stated relation to the admin's limit; decide whether it can widen a policy, and add a row to policy/%s", key, relationsFile)
		}
	}
}
