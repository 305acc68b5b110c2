package snapshot

import (
	"bytes"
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
