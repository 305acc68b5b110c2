package snapshot

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/gitdir"
)

const tablesList = "reftable/tables.list"

var errReftable = errors.New("it is not a valid reftable")

// A stack is the merged content of a repository's reftables, in the format of git's
// Documentation/technical/reftable. They are parsed here because git would omit the refs whose objects are
// gone.
type stack struct {
	refs map[string]string
	// stashLog uses the format's own keys, which sort the newest entry first.
	stashLog map[string]gitdir.StashEntry
	inflated int
}

func (s *scanner) readReftable(d dir) *stack {
	s.stamp(d, tablesList)
	st := &stack{refs: map[string]string{}, stashLog: map[string]gitdir.StashEntry{}}
	for name := range strings.FieldsSeq(s.read(d, tablesList, maxConfig)) {
		if strings.Contains(name, "/") || st.add([]byte(s.read(d, "reftable/"+name, maxScanBytes))) != nil {
			s.ok(d.failure("reftable/"+name, errReftable))
			break
		}
	}
	return st
}

func (st *stack) stash() (entries []gitdir.StashEntry) {
	for _, key := range slices.Backward(sortedKeys(st.stashLog)) {
		entries = append(entries, st.stashLog[key])
	}
	return entries
}

// add lays a table over the earlier ones.
func (st *stack) add(table []byte) error {
	// The footer repeats the header, and adds five offsets and a checksum.
	const footerExtra = 5*8 + 4
	header, idSize := 24, sha1.Size
	if len(table) < 2*header+footerExtra || string(table[:4]) != "REFT" {
		return errReftable
	} else if table[4] == 2 {
		if header += 4; string(table[24:28]) == "s256" {
			idSize = sha256.Size
		}
	}
	table = table[:len(table)-header-footerExtra]
	// The length of the first block includes the file's header.
	for start, at := 0, header; at+4 <= len(table); start = at {
		kind, size := table[at], int(binary.BigEndian.Uint32(table[at:])&0xffffff)-(at+4-start)
		rest := bytes.NewReader(table[at+4:])
		if st.inflated += size; size < 2 || st.inflated > maxScanBytes {
			return errReftable
		}
		block := make([]byte, size)
		if err := readBlock(rest, block, kind == 'g'); err != nil {
			return err
		}
		if (kind == 'r' || kind == 'g') && !st.addRecords(block, kind, idSize) {
			return errReftable
		}
		at = len(table) - len(bytes.TrimLeft(table[len(table)-rest.Len():], "\x00"))
	}
	return nil
}

// readBlock fills block, and leaves r just behind it.
func readBlock(r io.Reader, block []byte, compressed bool) (err error) {
	if compressed {
		if r, err = zlib.NewReader(r); err != nil {
			return err
		}
	}
	if _, err = io.ReadFull(r, block); err == nil && compressed {
		if n, end := r.Read(make([]byte, 1)); n > 0 || !errors.Is(end, io.EOF) {
			return errReftable
		}
	}
	return err
}

// addRecords reads a block of refs or of reflog entries, and reports whether it is well formed.
func (st *stack) addRecords(block []byte, kind byte, idSize int) bool {
	restarts := int(binary.BigEndian.Uint16(block[len(block)-2:]))
	c := &cursor{data: block[:max(0, len(block)-2-3*restarts)]}
	for key := ""; len(c.data) > 0; {
		shared, sizeAndType := c.varint(), c.varint()
		if shared > uint64(len(key)) || shared+sizeAndType>>3 > maxSmallFile {
			return false
		}
		key = key[:shared] + string(c.take(sizeAndType>>3))
		if st.inflated += len(key); st.inflated > maxScanBytes {
			return false
		}
		if kind == 'r' {
			st.addRef(c, key, sizeAndType&7, uint64(idSize))
		} else {
			st.addLog(c, key, sizeAndType&7, uint64(idSize))
		}
	}
	return !c.overrun
}

func (st *stack) addRef(c *cursor, name string, valueType, idSize uint64) {
	const deletion, peeledTag, symref = 0, 2, 3
	c.varint() // the update index
	switch valueType {
	case deletion:
		delete(st.refs, name)
	case symref:
		st.refs[name] = gitdir.Symbolic + c.text()
	default:
		if st.refs[name] = hex.EncodeToString(c.take(idSize)); valueType == peeledTag {
			c.take(idSize)
		}
	}
}

func (st *stack) addLog(c *cursor, key string, logType, idSize uint64) {
	const deletion = 0
	if logType == deletion {
		delete(st.stashLog, key)
		return
	}
	c.take(idSize) // the previous value
	id, name, email, seconds, zone, message := hex.EncodeToString(c.take(idSize)), c.text(), c.text(), c.varint(), c.take(2), c.text()
	// An entry with a zero ID only marks an empty reflog.
	if !c.overrun && strings.HasPrefix(key, stashRef+"\x00") && strings.Trim(id, "0") != "" {
		author := fmt.Sprintf("%s <%s> %d %+05d", name, email, seconds, int16(binary.BigEndian.Uint16(zone)))
		st.stashLog[key] = gitdir.StashEntry{ID: id, Author: author, Message: strings.TrimSpace(message)}
	}
}

// A cursor reads the fields of records. Past the end it returns zero values and sets overrun.
type cursor struct {
	data    []byte
	overrun bool
}

func (c *cursor) take(n uint64) (field []byte) {
	if n > uint64(len(c.data)) {
		c.data, c.overrun = nil, true
		return nil
	}
	field, c.data = c.data[:n], c.data[n:]
	return field
}

// varint reads git's encoding, in which each further byte also adds one.
func (c *cursor) varint() (n uint64) {
	for b := c.take(1); len(b) > 0; b = c.take(1) {
		if n |= uint64(b[0] & 0x7f); b[0] < 0x80 {
			break
		}
		n = (n + 1) << 7
	}
	return n
}

func (c *cursor) text() string { return string(c.take(c.varint())) }

// updateReftable has git update a copy of the tables in a scratch repository, and then copies the new tables back.
func (r *repair) updateReftable(d dir, updates []refUpdate, stash []gitdir.StashEntry) error {
	g, err := r.newScratch(r.merged.ctx)
	if err != nil {
		return err
	}
	g.Objects = r.merged.Objects
	config, err := g.readFile("config")
	if err != nil {
		return err
	}
	if err := errors.Join(g.writeFile("config", string(config)+"refstorage = reftable\n"), os.Mkdir(filepath.Join(g.Dir, "reftable"), 0o700)); err != nil {
		return err
	}
	// The lock on the list keeps git from changing the tables meanwhile.
	return d.write(tablesList, 0o666, func() (io.Reader, error) {
		before, err := d.read(tablesList, maxConfig)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		tables := strings.Fields(string(before))
		for _, name := range append(tables, "tables.list") {
			data, err := d.read("reftable/"+filepath.Base(name), maxScanBytes)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
			if err := g.writeFile("reftable/"+filepath.Base(name), string(data)); err != nil {
				return nil, err
			}
		}
		if err := errors.Join(g.updateRefs(updates), g.replaceStash(stash)); err != nil {
			return nil, err
		}
		after, err := g.readFile(tablesList)
		for name := range strings.FieldsSeq(string(after)) {
			if !slices.Contains(tables, name) {
				data, readErr := g.readFile("reftable/" + name)
				err = errors.Join(err, readErr, d.writeFile("reftable/"+name, data))
			}
		}
		return bytes.NewReader(after), err
	})
}

func (g *scratch) updateRefs(updates []refUpdate) error {
	var commands strings.Builder
	for _, u := range updates {
		if target, ok := strings.CutPrefix(u.value, gitdir.Symbolic); ok {
			if _, err := g.run("", "symbolic-ref", u.name, target); err != nil {
				return err
			}
		} else if gitdir.IsID(u.old) && u.name != "HEAD" {
			fmt.Fprintf(&commands, "update %s %s %s\n", u.name, u.value, u.old)
		} else {
			fmt.Fprintf(&commands, "update %s %s\n", u.name, u.value)
		}
	}
	_, err := g.run(commands.String(), "update-ref", "--no-deref", "--stdin")
	return err
}

func (g *scratch) replaceStash(stash []gitdir.StashEntry) error {
	if stash == nil {
		return nil
	}
	if _, err := g.run("", "update-ref", "-d", stashRef); err != nil {
		return err
	}
	for _, e := range stash {
		name, rest, _ := strings.Cut(e.Author, " <")
		email, date, _ := strings.Cut(rest, "> ")
		env := []string{"GIT_COMMITTER_NAME=" + name, "GIT_COMMITTER_EMAIL=" + email, "GIT_COMMITTER_DATE=@" + date}
		if _, err := g.Run(g.ctx, env, "", "update-ref", "--create-reflog", "-m", e.Message, stashRef, e.ID); err != nil {
			return err
		}
	}
	return nil
}
