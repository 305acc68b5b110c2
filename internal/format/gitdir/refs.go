package gitdir

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/textfile"
)

// Symbolic begins the value of a ref that points to another ref instead of an object.
const Symbolic = "ref: "

// IsID reports whether s is a full object ID, in SHA-1 or SHA-256.
func IsID(s string) bool {
	return (len(s) == 2*sha1.Size || len(s) == 2*sha256.Size) && strings.Trim(s, "0123456789abcdef") == ""
}

// IsRefName reports whether name starts with "refs/" and follows git-check-ref-format(1).
// Such a name is safe as a path in the git directory and as an argument to git.
func IsRefName(name string) bool {
	isBadPart := func(part string) bool { return part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock") }
	return strings.HasPrefix(name, "refs/") && !slices.ContainsFunc(strings.Split(name, "/"), isBadPart) &&
		!strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || strings.ContainsRune("\x7f~^:?*[\\", r) }) &&
		!strings.Contains(name, "..") && !strings.Contains(name, "@{") && !strings.HasSuffix(name, ".")
}

// IsRefValue reports whether value is an object ID, or a symbolic ref to a valid name.
func IsRefValue(value string) bool {
	target, ok := strings.CutPrefix(value, Symbolic)
	return ok && IsRefName(target) || IsID(value)
}

// ParsePackedRefs returns the refs in the text of a packed-refs file. It does not check their names.
func ParsePackedRefs(text string) Refs {
	refs := make(Refs, strings.Count(text, "\n"))
	for line := range strings.Lines(text) {
		if id, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " "); IsID(id) {
			refs[name] = id
		}
	}
	return refs
}

// Refs maps the full names of refs to object IDs. HEAD is resolved, and other symbolic refs are left out.
type Refs map[string]string

// Refs reads the refs, HEAD and MERGE_HEAD. It finds none in a repository that uses reftables.
func (r Repository) Refs() Refs {
	packed, _ := textfile.Read(filepath.Join(r.Common, "packed-refs"), maxObject)
	refs := ParsePackedRefs(string(packed))
	read := func(dir, name string) {
		text, _ := textfile.Read(filepath.Join(dir, name), maxPointerSize)
		id := strings.TrimSpace(string(text))
		if target, ok := strings.CutPrefix(id, Symbolic); ok && name == "HEAD" {
			id = refs[target]
		}
		if IsID(id) {
			refs[name] = id
		}
	}
	_ = filepath.WalkDir(filepath.Join(r.Common, "refs"), func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() {
			read(r.Common, filepath.ToSlash(path[len(r.Common)+1:]))
		}
		return nil
	})
	read(r.Dir, "HEAD")
	read(r.Dir, "MERGE_HEAD")
	return refs
}

// Tips returns the distinct object IDs of the refs whose names start with one of the prefixes, in the order
// of the prefixes.
func (refs Refs) Tips(prefixes ...string) (tips []string) {
	seen := make(map[string]bool, len(refs))
	for _, prefix := range prefixes {
		for name, id := range refs {
			if strings.HasPrefix(name, prefix) && !seen[id] {
				tips, seen[id] = append(tips, id), true
			}
		}
	}
	return tips
}

// WasPushed reports whether a remote-tracking ref was last moved by a push, if its reflog is to be believed.
func (r Repository) WasPushed(ref string) bool {
	log, _ := textfile.Read(filepath.Join(r.Common, "logs", ref), maxObject)
	return bytes.HasSuffix(log, []byte("\tupdate by push\n"))
}

// A StashEntry is one entry of git's stash list, which is the reflog of refs/stash.
type StashEntry struct {
	ID      string
	Author  string // such as "Ada <ada@example.com> 1700000000 +0100"
	Message string
}

// ParseStash returns the entries in the text of that reflog, oldest first.
func ParseStash(log string) (entries []StashEntry) {
	for line := range strings.Lines(log) {
		head, message, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		if fields := strings.SplitN(head, " ", 3); len(fields) == 3 && IsID(fields[1]) {
			entries = append(entries, StashEntry{fields[1], fields[2], message})
		}
	}
	return entries
}

// FormatStash is the inverse of ParseStash. entries must not be empty.
func FormatStash(entries []StashEntry) (log []byte) {
	previous := strings.Repeat("0", len(entries[0].ID))
	for _, e := range entries {
		log, previous = fmt.Appendf(log, "%s %s %s\t%s\n", previous, e.ID, e.Author, e.Message), e.ID
	}
	return log
}
