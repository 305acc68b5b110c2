package shareddb

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"
)

const schemaVersion = 1

// createSchema creates the tables in one transaction. With IF NOT EXISTS alone, two replicas that start together could
// collide, so it takes an advisory lock whose number is "postern" in ASCII.
const createSchema = `
BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT pg_advisory_xact_lock(x'706f737465726e'::bigint);
CREATE TABLE IF NOT EXISTS postern_schema (
	single boolean PRIMARY KEY DEFAULT true CHECK (single), version integer NOT NULL, key_id text NOT NULL);
CREATE TABLE IF NOT EXISTS postern_entries (
	kind text, name text, sealed bytea NOT NULL, expires timestamptz, PRIMARY KEY (kind, name));
CREATE TABLE IF NOT EXISTS postern_locks (
	name text PRIMARY KEY, holder text NOT NULL, beat bigint NOT NULL DEFAULT 0);
INSERT INTO postern_schema (version, key_id) VALUES (%d, '%s') ON CONFLICT DO NOTHING;
COMMIT`

// checkSchema creates the tables if there are none, and checks their version and key. It runs for each new connection,
// because the database may have been replaced.
func (db *DB) checkSchema(ctx context.Context, conn *pgconn.PgConn) error {
	// A later version may have other columns, so the version is read alone.
	const readVersion = `SELECT version::text FROM postern_schema`
	found := exec(ctx, conn, readVersion)
	if e, ok := errors.AsType[*pgconn.PgError](found.Err); ok && e.Code == noTable || found.Err == nil && len(found.Rows) == 0 {
		if err := conn.Exec(ctx, fmt.Sprintf(createSchema, schemaVersion, db.key.id)).Close(); err != nil {
			return err
		}
		found = exec(ctx, conn, readVersion)
	}
	if found.Err != nil {
		return found.Err
	}
	version := 0
	if len(found.Rows) == 1 && len(found.Rows[0]) == 1 {
		version, _ = strconv.Atoi(string(found.Rows[0][0]))
	}
	if version > schemaVersion {
		return &Error{Lasting: true, what: fmt.Sprintf("has version %d of postern's tables, and this postern knows only %d; upgrade it", version, schemaVersion)}
	} else if version != schemaVersion {
		return &Error{Lasting: true, what: "has a table postern_schema that postern did not make"}
	}
	found = exec(ctx, conn, `SELECT FROM postern_schema WHERE key_id = $1`, []byte(db.key.id))
	if found.Err == nil && found.CommandTag.RowsAffected() == 0 {
		return &Error{Lasting: true, what: "was set up with another key; give every replica the same one"}
	}
	return found.Err
}
