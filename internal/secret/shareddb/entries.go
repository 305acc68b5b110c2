package shareddb

import (
	"context"
	"io/fs"
	"strconv"
	"time"

	"github.com/postern/postern/internal/secret/tokenstore"
)

// A Kind is a namespace for entries.
type Kind string

// An Entry is a row that has been decrypted and authenticated.
type Entry struct {
	Name string
	Data []byte
}

// A Revision identifies one write of an entry. An entry that does not exist has the empty Revision.
type Revision string

const (
	// An entry's revision is the start of its sealed data: the version byte and the random nonce.
	revision = `encode(substring(postern_entries.sealed FOR 25), 'hex')`
	current  = `(expires IS NULL OR expires > now())`
	upsert   = ` ON CONFLICT (kind, name) DO UPDATE SET sealed = excluded.sealed, expires = excluded.expires`
)

// Get returns an entry. The error is fs.ErrNotExist if there is none, and only then.
func (db *DB) Get(kind Kind, name string) ([]byte, error) {
	data, rev, err := db.GetIfChanged(kind, name, "")
	if err == nil && rev == "" {
		err = fs.ErrNotExist
	}
	return data, err
}

// GetIfChanged returns an entry and its revision. It returns no data if there is no entry, or if its revision is still
// known. The revision is also valid with ErrForged, so that Swap can replace such an entry.
func (db *DB) GetIfChanged(kind Kind, name string, known Revision) ([]byte, Revision, error) {
	found, err := db.query(`SELECT 'r' || `+revision+`, CASE WHEN 'r' || `+revision+` <> $3 THEN sealed END
		FROM postern_entries WHERE kind = $1 AND name = $2 AND `+current, []byte(kind), []byte(name), []byte(known))
	if err != nil || len(found.Rows) == 0 {
		return nil, "", err
	} else if len(found.Rows[0]) != 2 {
		return nil, "", ErrForged
	}
	rev := Revision(found.Rows[0][0])
	if rev == known {
		return nil, rev, nil
	}
	data, err := db.key.open(kind, name, found.Rows[0][1])
	return data, rev, err
}

// Swap writes an entry that never expires, provided that the current revision is old. It reports whether it wrote.
func (db *DB) Swap(kind Kind, name string, old Revision, data []byte) (bool, error) {
	done, err := db.query(`INSERT INTO postern_entries (kind, name, sealed) VALUES ($1, $2, $3)`+upsert+
		` WHERE 'r' || `+revision+` = $4 OR postern_entries.expires <= now()`,
		[]byte(kind), []byte(name), db.key.seal(kind, name, data), []byte(old))
	return err == nil && done.CommandTag.RowsAffected() == 1, err
}

// PutFor writes an entry that expires after life, by the database's clock.
func (db *DB) PutFor(life time.Duration, kind Kind, name string, data []byte) error {
	_, err := db.query(`INSERT INTO postern_entries VALUES ($1, $2, $3, now() + $4::text::interval)`+upsert,
		[]byte(kind), []byte(name), db.key.seal(kind, name, data), []byte(strconv.FormatInt(life.Milliseconds(), 10)+" milliseconds"))
	return err
}

// List returns the entries of a kind, and skips those that can't be authenticated.
func (db *DB) List(kind Kind) ([]Entry, error) {
	found, err := db.query(`SELECT name, sealed FROM postern_entries WHERE kind = $1 AND `+current+` ORDER BY expires`, []byte(kind))
	if err != nil {
		return nil, err
	}
	var entries []Entry
	for _, row := range found.Rows {
		if len(row) != 2 {
			return nil, ErrForged
		}
		if data, err := db.key.open(kind, string(row[0]), row[1]); err == nil {
			entries = append(entries, Entry{string(row[0]), data})
		}
	}
	return entries, nil
}

// Delete removes an entry, if it is there.
func (db *DB) Delete(kind Kind, name string) error {
	_, err := db.query(`DELETE FROM postern_entries WHERE kind = $1 AND name = $2`, []byte(kind), []byte(name))
	return err
}

// Sweep removes the entries that have expired.
func (db *DB) Sweep() error {
	_, err := db.query(`DELETE FROM postern_entries WHERE expires <= now()`)
	return err
}

// Tokens returns db as the broker's token store. It returns nil if db is nil.
func (db *DB) Tokens() tokenstore.Database {
	if db == nil {
		return nil
	}
	return tokens{db}
}

type tokens struct{ *DB }

func (t tokens) Get(kind, name string) ([]byte, error) { return t.DB.Get(Kind(kind), name) }

// CheckWritable tries a write, since a standby server would answer a read.
func (t tokens) CheckWritable() error { return t.Sweep() }

func (t tokens) Lock(ctx context.Context, kind, name string) (tokenstore.Writer, error) {
	return t.DB.Lock(ctx, Kind(kind), name)
}
