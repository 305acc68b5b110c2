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

var errIndex = errors.New("git's index is damaged, or of a kind that postern doesn't know")

// MaxIndexSize is the size of the largest index that postern reads.
const MaxIndexSize = 256 << 20

// HashSize returns the size in bytes of an object ID in a repository with these settings.
func HashSize(settings []gitconfig.Setting) int {
	if format, _ := gitconfig.Last(settings, "extensions.objectformat"); strings.EqualFold(format, "sha256") {
		return sha256.Size
	}
	return sha1.Size
}

// maxPathSize is the kernel's limit. It stops prefixes that grow from entry to entry from taking quadratic
// time.
const maxPathSize = 4096

// ReadIndex calls visit for each entry of a git index of version 2, 3 or 4, as described in
// gitformat-index(5). If the index is split, it returns the name of the shared part.
func ReadIndex(data []byte, hashSize int, visit func(path string, mode, objectAndFlags []byte)) (shared string, err error) {
	if len(data) < 12 || string(data[:4]) != "DIRC" {
		return "", errIndex
	}
	version, count := binary.BigEndian.Uint32(data[4:]), binary.BigEndian.Uint32(data[8:])
	if version < 2 || version > 4 {
		return "", errIndex
	}
	data = data[12:]
	path := ""
	for range count {
		// Ten numbers from stat, the object's name, and flags, of which there may be more.
		start := 40 + hashSize + 2
		if len(data) >= start && data[start-2]&0x40 != 0 {
			start += 2
		}
		kept := 0
		if version == 4 {
			// Each path is stored as a number of bytes to drop from the previous path, and the bytes to
			// append.
			dropped := -1
			for more := true; more; start++ {
				if start >= len(data) || dropped > len(path) {
					return "", errIndex
				}
				dropped, more = (dropped+1)<<7|int(data[start]&0x7f), data[start]&0x80 != 0
			}
			kept = len(path) - dropped
		}
		size := bytes.IndexByte(data[min(start, len(data)):], 0)
		if size < 0 || kept < 0 || kept+size > maxPathSize {
			return "", errIndex
		}
		path = path[:kept] + string(data[start:start+size])
		visit(path, data[24:28], data[40:40+hashSize+2])
		end := start + size + 1
		if version < 4 {
			end = (end + 7) &^ 7
		}
		data = data[min(end, len(data)):]
	}
	for len(data) >= 8+hashSize {
		if string(data[:4]) == "link" && len(bytes.Trim(data[8:8+hashSize], "\x00")) > 0 {
			return "sharedindex." + hex.EncodeToString(data[8:8+hashSize]), nil
		}
		data = data[min(8+uint64(binary.BigEndian.Uint32(data[4:])), uint64(len(data))):]
	}
	return "", nil
}

// Staged returns the files in the index for which wanted is true. It returns nil if the index can't be read
// or is split.
func (r Repository) Staged(wanted func(path string) bool) map[string]Blob {
	settings, _ := gitconfig.ReadFile(filepath.Join(r.Common, "config"))
	hashSize := HashSize(settings)
	staged := map[string]Blob{}
	data, err := textfile.Read(filepath.Join(r.Dir, "index"), MaxIndexSize)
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
