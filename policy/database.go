package policy

import "github.com/postern/postern/policy/internal/hclfile"

// Database is the PostgreSQL database in which a gateway's replicas keep their shared state.
type Database struct {
	URL SecretSource // URL holds a libpq connection string.
	Key SecretSource // Key encrypts and authenticates every row.
	At  Position
}

func (f *fileLoader) readDatabase(top *hclfile.Block) {
	for i, b := range top.Blocks("database") {
		url, key := b.Get("url"), b.Get("key")
		switch earlier := f.policy.databaseAt; {
		case !b.Finish():
		case i > 0:
			b.Fail("a policy has one database; remove one of the blocks")
		case f.policy.database != nil && earlier.Layer == Admin && f.doc.Layer != Admin && f.running == nil:
			// On a reload this is no error: the change waits for a restart, and must not block the admin's
			// new file.
			b.Fail("the admin has set the database, at " + earlier.String() + "; remove this block")
		case !url.Present():
			b.Fail(`a database needs url = env("DATABASE_URL"), or another secret source`)
		case !key.Present():
			b.Fail(`a database needs key = env("DATABASE_KEY"), or another secret source; to make a key: openssl rand -base64 32`)
		default:
			d := &Database{URL: f.readSecret(url), Key: f.readSecret(key)}
			if len(f.Mistakes) == 0 && d.URL.String() == d.Key.String() {
				key.Fail("the key must be a secret of its own, which the database never sees")
			}
			f.policy.database, f.policy.databaseAt = d, f.at(b.Line)
		}
	}
}
