package shareddb

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/postern/postern/internal/secret/tokenstore"
)

const (
	lockPoll  = 50 * time.Millisecond
	heartbeat = time.Second
	// takeover is how long a waiter must see no heartbeat before it takes the lock.
	takeover = 10 * time.Second
	// maxBlind is the longest gap between two polls that still counts towards takeover.
	maxBlind = 2 * time.Second
)

// A Lock is the right to write one entry.
//
// It is a row and not an advisory lock, because a restart of the server would release that while its holder still has a
// refresh token to save. The holder increments the row's beat every second. A waiter takes the lock only after it has
// itself watched the beat stay the same. So no two clocks are compared, and an outage does not count against the
// holder.
type Lock struct {
	db     *DB
	kind   Kind
	name   string
	holder []byte
	stop   chan struct{}
	once   sync.Once
}

// A sighting is what a waiter has seen of a lock that someone else holds.
type sighting struct {
	state       string // the holder and its beat
	first, last time.Time
}

// Lock waits for an entry's lock. If ctx ends first, its error is returned.
func (db *DB) Lock(ctx context.Context, kind Kind, name string) (*Lock, error) {
	l := &Lock{db: db, kind: kind, name: name, holder: []byte(rand.Text()), stop: make(chan struct{})}
	for stale := ""; ctx.Err() == nil; {
		taken, err := db.query(`INSERT INTO postern_locks AS l (name, holder) VALUES ($1, $2)
			ON CONFLICT (name) DO UPDATE SET holder = $2 WHERE l.holder = $2 OR l.holder || ' ' || l.beat = $3`,
			l.row(), l.holder, []byte(stale))
		if err != nil {
			return nil, err
		}
		if taken.CommandTag.RowsAffected() == 1 {
			db.locksHeld.Add(1)
			go l.keepAlive()
			return l, nil
		}
		if stale, err = db.watch(l.row()); err != nil {
			return nil, err
		}
		select {
		case <-ctx.Done():
		case <-time.After(lockPoll):
		}
	}
	return nil, ctx.Err()
}

// watch polls a lock that someone else holds. It returns the lock's state if that has not changed for the takeover
// time, or "".
func (db *DB) watch(row []byte) (stale string, err error) {
	found, err := db.query(`SELECT holder || ' ' || beat FROM postern_locks WHERE name = $1`, row)
	if err != nil || len(found.Rows) == 0 || len(found.Rows[0]) == 0 {
		return "", err
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	s, state, now := db.sightings[string(row)], string(found.Rows[0][0]), time.Now()
	if s.state != state || now.Sub(s.last) > maxBlind || db.failedAt.After(s.first) {
		s = sighting{state: state, first: now}
	}
	s.last = now
	if db.sightings[string(row)] = s; now.Sub(s.first) < takeover {
		return "", nil
	}
	return state, nil
}

func (l *Lock) row() []byte { return []byte(string(l.kind) + " " + l.name) }

func (l *Lock) keepAlive() {
	for {
		select {
		case <-l.stop:
			return
		case <-time.After(heartbeat):
			// The result is ignored, because Put and Delete check that the lock is still held.
			_, _ = l.db.query(`UPDATE postern_locks SET beat = beat + 1 WHERE name = $1 AND holder = $2`, l.row(), l.holder)
		}
	}
}

// stillHeld begins a statement that acts only if the lock is still held. It also locks the row, so that nobody can take
// over until the statement ends.
const stillHeld = `WITH held AS (UPDATE postern_locks SET beat = beat + 1 WHERE name = $1 AND holder = $2 RETURNING 1)`

// Put replaces the entry.
func (l *Lock) Put(data []byte) error {
	return l.write(`, done AS (INSERT INTO postern_entries (kind, name, sealed) SELECT $3, $4, $5 FROM held`+upsert+`)`,
		l.db.key.seal(l.kind, l.name, data))
}

// Delete removes the entry, if it is there.
func (l *Lock) Delete() error {
	return l.write(`, done AS (DELETE FROM postern_entries USING held WHERE kind = $3 AND name = $4)`)
}

func (l *Lock) write(change string, more ...[]byte) error {
	done, err := l.db.query(stillHeld+change+` SELECT FROM held`, append([][]byte{l.row(), l.holder, []byte(l.kind), []byte(l.name)}, more...)...)
	if err == nil && done.CommandTag.RowsAffected() == 0 {
		return tokenstore.ErrLockLost
	}
	return err
}

// Unlock frees the lock. If the database is down, the next waiter takes it over.
func (l *Lock) Unlock() {
	l.once.Do(func() {
		close(l.stop)
		_, _ = l.db.query(`DELETE FROM postern_locks WHERE name = $1 AND holder = $2`, l.row(), l.holder)
		l.db.locksHeld.Add(-1)
	})
}
