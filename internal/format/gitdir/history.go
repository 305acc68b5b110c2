package gitdir

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"
	"time"
	"unique"

	"github.com/postern/postern/internal/util/platform"
)

const (
	maxObject = 16 << 20
	// maxAncestors bounds the commits that are searched besides the tips.
	maxAncestors = 2000
	// readTimeout bounds the wait for one object, as a sandbox can put a pipe among them.
	readTimeout = 5 * time.Second
)

// A Blob is a file in a commit or the index. The zero Blob means that there is no such file.
type Blob struct {
	ID               string
	Link, Executable bool
}

// Is reports whether data is the blob's content.
func (b Blob) Is(data []byte) bool { return b.ID != "" && objectID(len(b.ID), "blob", data) == b.ID }

func objectID(digits int, kind string, data []byte) string {
	h := sha1.New()
	if digits == 2*sha256.Size {
		h = sha256.New()
	}
	fmt.Fprintf(h, "%s %d\x00%s", kind, len(data), data)
	return hex.EncodeToString(h.Sum(nil))
}

// A History reads a repository's commits through an Isolated git. A sandbox may have written the objects, so
// each is checked against its ID.
type History struct {
	Git     string // the program
	Scratch string // where the empty repository is created
	Objects string

	commits map[string]commit
	trees   map[string]map[string]entry
	in      io.Writer
	out     *bufio.Reader
	kill    func()
	stop    func() // nil unless git is running
	broken  bool
}

type commit struct {
	tree    string
	parents []string
}

type entry struct{ mode, id string }

// Commits yields the tips, and then the commits before them, the nearest first. If
// follow is not nil, it says where to go on from a commit, in place of its parents.
func (h *History) Commits(tips []string, follow func(id string, parents []string) []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		queue, seen := slices.Clone(tips), map[string]bool{}
		for i := 0; i < len(queue) && len(seen) < len(tips)+maxAncestors; i++ {
			id := queue[i]
			if seen[id] {
				continue
			} else if seen[id] = true; !yield(id) {
				return
			}
			next := h.commit(id).parents
			if follow != nil {
				next = follow(id, next)
			}
			queue = append(queue, next...)
		}
	}
}

// Versions yields each different file that the commits have at path.
func (h *History) Versions(commits iter.Seq[string], path string) iter.Seq[Blob] {
	return func(yield func(Blob) bool) {
		seen := map[Blob]bool{{}: true}
		for id := range commits {
			if b := h.At(id, path); !seen[b] {
				if seen[b] = true; !yield(b) {
					return
				}
			}
		}
	}
}

// At returns what a commit has at path.
func (h *History) At(id, path string) Blob {
	b, _ := h.find(h.commit(id).tree, path)
	return b
}

// Lacks reports whether a commit can be read, and has nothing at path.
func (h *History) Lacks(id, path string) bool {
	b, ok := h.find(h.commit(id).tree, path)
	return ok && b.ID == ""
}

// Content returns nothing for a blob that can't be read.
func (h *History) Content(b Blob) []byte {
	_, data := h.read(b.ID)
	return data
}

// Stop ends the git process. The next read starts another.
func (h *History) Stop() {
	if h.stop != nil {
		h.stop()
		h.stop = nil
	}
}

func (h *History) start(digits int) error {
	dir, err := os.MkdirTemp(h.Scratch, "git")
	if err != nil {
		return err
	}
	git := Isolated{Program: h.Git, Dir: dir, Objects: h.Objects}
	ctx, cancel := context.WithCancel(context.Background())
	cmd := git.command(ctx, "cat-file", "--batch")
	platform.Detach(cmd)
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	err = errors.Join(inErr, outErr, git.Init(digits == 2*sha256.Size))
	if err == nil {
		err = cmd.Start()
	}
	h.in, h.out, h.kill = in, bufio.NewReader(out), cancel
	h.stop = func() {
		cancel()
		_ = cmd.Wait()
		os.RemoveAll(dir)
	}
	return err
}

// read returns an object. kind is empty if the object is missing or does not match its ID.
func (h *History) read(id string) (kind string, data []byte) {
	if !IsID(id) || h.broken {
		return "", nil
	}
	if h.stop == nil {
		if h.broken = h.start(len(id)) != nil; h.broken {
			return "", nil
		}
	}
	defer time.AfterFunc(readTimeout, h.kill).Stop()
	fmt.Fprintln(h.in, id)
	header, err := h.out.ReadString('\n')
	h.broken = err != nil
	var size int
	if _, err := fmt.Sscan(header, new(string), &kind, &size); err != nil || size < 0 {
		return "", nil
	} else if size > maxObject {
		h.Stop() // the rest of its answer is not read
		return "", nil
	}
	data = make([]byte, size+1)
	if _, err := io.ReadFull(h.out, data); err != nil || objectID(len(id), kind, data[:size]) != id {
		return "", nil
	}
	return kind, data[:size]
}

// commit returns a commit, following any tags that lead to it.
func (h *History) commit(id string) commit {
	c, done := h.commits[id]
	if done {
		return c
	}
	_, data := h.read(id)
	header, _, _ := strings.Cut(string(data), "\n\n")
	for line := range strings.Lines(header) {
		switch key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " "); key {
		case "object":
			c = h.commit(value)
		case "tree":
			c.tree = value
		case "parent":
			c.parents = append(c.parents, value)
		}
	}
	if h.commits == nil {
		h.commits, h.trees = map[string]commit{}, map[string]map[string]entry{}
	}
	h.commits[id] = c
	return c
}

// tree returns a tree's entries, or nil if it can't be read.
func (h *History) tree(id string) map[string]entry {
	entries, done := h.trees[id]
	if done {
		return entries
	}
	if kind, data := h.read(id); kind == "tree" {
		for entries = map[string]entry{}; len(data) > 0; {
			head, tail, _ := bytes.Cut(data, []byte{0})
			mode, name, _ := strings.Cut(string(head), " ")
			size := min(len(id)/2, len(tail))
			entries[name], data = entry{mode, unique.Make(hex.EncodeToString(tail[:size])).Value()}, tail[size:]
		}
	}
	h.trees[id] = entries
	return entries
}

// find returns the file at path. ok is false if one of the trees that lead to it can't be read.
func (h *History) find(tree, path string) (b Blob, ok bool) {
	entries := h.tree(tree)
	name, rest, deeper := strings.Cut(path, "/")
	switch e := entries[name]; {
	case deeper != (e.mode == "40000"):
		return Blob{}, entries != nil
	case deeper:
		return h.find(e.id, rest)
	default:
		return Blob{e.id, e.mode == "120000", e.mode == "100755"}, entries != nil
	}
}
