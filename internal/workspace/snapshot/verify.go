package snapshot

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// soundFiles returns the files whose content matches the IDs of their objects. A pack counts together with the files that go with it.
func (g *scratch) soundFiles(files []objectFile) (sound []objectFile, err error) {
	packs := map[string][]objectFile{}
	for _, f := range files {
		if strings.HasPrefix(f.Name, "pack/") {
			stem := strings.TrimSuffix(f.Name, path.Ext(f.Name))
			packs[stem] = append(packs[stem], f)
		} else if isSoundLoose(f) {
			sound = append(sound, f)
		}
	}
	for stem, group := range packs {
		if err := g.link(group); err != nil {
			return nil, err
		}
		if _, err := g.run("", "verify-pack", filepath.Join(g.Objects, stem+".idx")); err == nil {
			sound = append(sound, group...)
		}
		for _, f := range group {
			os.Remove(filepath.Join(g.Objects, f.Name))
		}
	}
	// git takes a pack into use when its index appears, so the indexes come last.
	isIndex := func(f objectFile) bool { return strings.HasSuffix(f.Name, ".idx") }
	indexes := slices.DeleteFunc(slices.Clone(sound), func(f objectFile) bool { return !isIndex(f) })
	return append(slices.DeleteFunc(sound, isIndex), indexes...), g.ctx.Err()
}

func (f objectFile) open() (*os.File, error) {
	return os.OpenFile(f.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

func isSoundLoose(f objectFile) bool {
	file, err := f.open()
	if err != nil {
		return false
	}
	defer file.Close()
	content, err := zlib.NewReader(file)
	if err != nil {
		return false
	}
	id, hash := strings.Replace(f.Name, "/", "", 1), sha1.New()
	if len(id) == 2*sha256.Size {
		hash = sha256.New()
	}
	_, err = io.Copy(hash, content)
	return err == nil && hex.EncodeToString(hash.Sum(nil)) == id
}

// isDamaged reports whether the repository's file now is a damaged version of the file that a snapshot kept.
func isDamaged(kept, now objectFile) bool {
	// git may write a loose object again with other compression.
	if !strings.HasPrefix(now.Name, "pack/") {
		return differ(kept, now) && !isSoundLoose(now)
	}
	extension := path.Ext(now.Name)
	return (extension == ".pack" || extension == ".idx") && differ(kept, now)
}

// differ reports whether two files have different content. It compares the recorded sizes first, which
// reveals a truncated file even if the pool holds only a hard link to it.
func differ(kept, now objectFile) bool {
	if kept.Size != now.Size {
		return true
	}
	a, err := kept.open()
	if err != nil {
		return false
	}
	defer a.Close()
	b, err := now.open()
	if err != nil {
		return true
	}
	defer b.Close()
	bufferA, bufferB := make([]byte, min(kept.Size+1, 1<<20)), make([]byte, min(kept.Size+1, 1<<20))
	for {
		n, err := io.ReadFull(a, bufferA)
		m, _ := io.ReadFull(b, bufferB)
		if !bytes.Equal(bufferA[:n], bufferB[:m]) {
			return true
		} else if err != nil {
			return false
		}
	}
}
