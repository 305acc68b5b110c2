// Package shareddb keeps the state that a gateway's replicas share in PostgreSQL.
//
// It has entries and locks. Each entry is encrypted and bound to its kind and name. Someone who can write to the tables
// but lacks the key can delete an entry or restore an old one, but can't read, forge or rename one.
// docs/fleet/replicas.md describes the format.
//
// Errors are shown to clients and written to the log. They never contain the URL, or anything from the server but its
// error code.
package shareddb

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

const (
	maxConnections = 4
	// timeout bounds a statement, including the wait for a connection.
	timeout = 5 * time.Second
	// retryPause is how long statements fail at once after the database has failed.
	retryPause = 200 * time.Millisecond
	// maxMessage limits how much memory a server can make a replica allocate. It is far above the size of any entry.
	maxMessage = 16 << 20
)

// A DB is a connection pool for the shared database. It is safe for concurrent use. It connects on first use, and again
// after a failure.
type DB struct {
	url       *secret.Source
	key       key
	slots     chan struct{} // one for each connection in use
	locksHeld atomic.Int32

	mu        sync.Mutex
	idle      []*pgconn.PgConn
	failure   error // of the latest statement
	failedAt  time.Time
	probing   bool                // a statement is testing whether the database is back
	sightings map[string]sighting // by the name of the lock
}

// Open reads the key and the URL. It does not connect yet.
func Open(ctx context.Context, d policy.Database, places secret.Places) (*DB, error) {
	text, err := places.Source(&d.Key, false).Get(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s: the database has no key: %w", d.At, err)
	}
	db := &DB{url: places.Source(&d.URL, false), slots: make(chan struct{}, maxConnections), sightings: map[string]sighting{}}
	if db.key, err = newKey(text); err != nil {
		return nil, fmt.Errorf("%s: %w", d.At, err)
	}
	if _, err := db.url.Get(ctx); err != nil {
		return nil, fmt.Errorf("%s: the database has no URL: %w", d.At, err)
	}
	return db, nil
}

// Failure returns why the latest statement failed, or nil.
func (db *DB) Failure() error {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.failure
}

// Close closes the connections. It first waits a while for locks to be released, because their holder may have the only
// copy of a refresh token.
func (db *DB) Close() {
	for deadline := time.Now().Add(takeover); db.locksHeld.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(lockPoll)
	}
	db.closeIdle()
}

func (db *DB) closeIdle() {
	db.mu.Lock()
	idle := db.idle
	db.idle = nil
	db.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), retryPause)
	defer cancel()
	for _, conn := range idle {
		_ = conn.Close(ctx)
	}
}

// query runs a statement, and may run it again on a new connection. Arguments and results are in binary format, so they
// must be text or bytea. While the database is down, one caller at a time tries it and the others fail at once.
func (db *DB) query(sql string, args ...[]byte) (*pgconn.Result, error) {
	db.mu.Lock()
	failure := db.failure
	if failure != nil && (db.probing || time.Since(db.failedAt) < retryPause) {
		db.mu.Unlock()
		return nil, failure
	}
	db.probing = db.probing || failure != nil
	db.mu.Unlock()

	result, err := db.attempt(sql, args)
	if err != nil {
		err = reword(err)
	}

	db.mu.Lock()
	defer db.mu.Unlock()
	db.probing = db.probing && failure == nil
	if db.failure = err; err != nil {
		db.failedAt = time.Now()
	}
	return result, err
}

func (db *DB) attempt(sql string, args [][]byte) (*pgconn.Result, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	select {
	case db.slots <- struct{}{}:
		defer func() { <-db.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if conn := db.takeIdle(); conn != nil {
		result, err := db.runOn(ctx, conn, sql, args)
		if err == nil {
			return result, nil
		}
		// The server may have restarted, in which case the other idle connections are dead too.
		if db.closeIdle(); ctx.Err() != nil {
			return nil, err
		}
	}
	conn, err := db.connect(ctx)
	if err != nil {
		return nil, err
	}
	return db.runOn(ctx, conn, sql, args)
}

func (db *DB) takeIdle() (conn *pgconn.PgConn) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if n := len(db.idle); n > 0 {
		conn, db.idle = db.idle[n-1], db.idle[:n-1]
	}
	return conn
}

// runOn runs a statement on conn. It then returns conn to the pool, or closes it after an error.
func (db *DB) runOn(ctx context.Context, conn *pgconn.PgConn, sql string, args [][]byte) (*pgconn.Result, error) {
	result := exec(ctx, conn, sql, args...)
	if result.Err != nil {
		_ = conn.Close(ctx)
		return nil, result.Err
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	db.idle = append(db.idle, conn)
	return result, nil
}

func exec(ctx context.Context, conn *pgconn.PgConn, sql string, args ...[]byte) *pgconn.Result {
	binary := []int16{1}
	return conn.ExecParams(ctx, sql, args, nil, binary, binary).Read()
}

// connect reads the URL from its source each time, so that the password can change while a replica runs.
func (db *DB) connect(ctx context.Context) (*pgconn.PgConn, error) {
	url, err := db.url.Get(ctx)
	if err != nil {
		return nil, &Error{what: "has no URL: " + err.Error()}
	}
	config, err := pgconn.ParseConfig(url.Reveal())
	if err != nil {
		return nil, &Error{Lasting: true, what: "has a URL that is not valid, or that names a file that can't be read; " +
			"the form is postgres://USER:PASSWORD@HOST/NAME?sslmode=verify-full, with % escapes in the password"}
	}
	config.MaxProtocolMessageBodyLen = maxMessage
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "postern"
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == badPassword {
		db.url.Drop(url)
	}
	if err != nil {
		return nil, err
	}
	if err := db.checkSchema(ctx, conn); err != nil {
		_ = conn.Close(ctx)
		return nil, err
	}
	return conn, nil
}
