package gitdir

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
)

var errIndex = errors.New("git's index is damaged, or of a kind that postern doesn't know")

// maxPathSize is the kernel's. It keeps prefixes that grow from entry to entry from taking quadratic time.
const maxPathSize = 4096

// ReadIndex visits each path, with its mode, object and flags, in a git index of version 2, 3 or 4, as
// gitformat-index(5) has them. If the index is split, it returns the name of
// the shared one.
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
			// The path is the last one less so many bytes, and then the rest.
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
