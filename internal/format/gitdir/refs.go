package gitdir

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/util/textfile"
)

const maxIndexSize = 256 << 20

// Refs are the objects that a repository's refs name, by the refs' full names. A symbolic ref is left out, but for HEAD.
type Refs map[string]string

// Refs reads the refs, and HEAD and MERGE_HEAD. It finds none in the reftable format.
func (r Repository) Refs() Refs {
	packed, _ := textfile.Read(filepath.Join(r.Common, "packed-refs"), maxObject)
	refs := make(Refs, bytes.Count(packed, []byte("\n")))
	for line := range strings.Lines(string(packed)) {
		if id, name, _ := strings.Cut(strings.TrimSpace(line), " "); isID(id) {
			refs[name] = id
		}
	}
	read := func(dir, name string) {
		text, _ := textfile.Read(filepath.Join(dir, name), maxPointerSize)
		id := strings.TrimSpace(string(text))
		if target, ok := strings.CutPrefix(id, "ref: "); ok && name == "HEAD" {
			id = refs[target]
		}
		if isID(id) {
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

// Tips returns the objects of the refs whose names start with one of the prefixes, in the order of those.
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

// Staged returns the wanted files of the index, or nil if it can't tell.
func (r Repository) Staged(wanted func(path string) bool) map[string]Blob {
	hashSize := sha1.Size
	settings, _ := gitconfig.ReadFile(filepath.Join(r.Common, "config"))
	if format, _ := gitconfig.Last(settings, "extensions.objectformat"); strings.EqualFold(format, "sha256") {
		hashSize = sha256.Size
	}
	staged := map[string]Blob{}
	data, err := textfile.Read(filepath.Join(r.Dir, "index"), maxIndexSize)
	if errors.Is(err, fs.ErrNotExist) {
		return staged
	}
	shared, err := ReadIndex(data, hashSize, func(name string, mode, object []byte) {
		if bits := binary.BigEndian.Uint32(mode); wanted(name) {
			staged[name] = Blob{hex.EncodeToString(object[:hashSize]), bits == 0o120000, bits == 0o100755}
		}
	})
	if err != nil || shared != "" {
		return nil
	}
	return staged
}
