package project

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
)

// checkAccessList checks a file's ACL by running ls, because the mode does not show it and the system call
// needs cgo.
func checkAccessList(path string) error {
	ls := exec.Command("/bin/ls", "-ldeq", path)
	ls.Env = []string{}
	out, err := ls.Output()
	if err != nil {
		return fmt.Errorf("can't read the access list of %s: %w", path, err)
	}
	harmless := []string{
		"read", "execute", "list", "search", "readattr", "readextattr", "readsecurity",
		"file_inherit", "directory_inherit", "limit_inherit", "only_inherit",
	}
	// After the first line, each is like " 0: group:staff inherited allow read,write".
	_, entries, _ := strings.Cut(string(out), "\n")
	for entry := range strings.Lines(entries) {
		words := strings.Fields(entry)
		if len(words) < 4 || words[len(words)-2] == "deny" || words[1] == "user:root" {
			continue
		}
		for right := range strings.SplitSeq(words[len(words)-1], ",") {
			if !slices.Contains(harmless, right) {
				return fmt.Errorf("an access list lets others than root change %s\n  to mend it, as root: chmod -N %[1]s", path)
			}
		}
	}
	return nil
}
