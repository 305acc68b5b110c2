package replica

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/secret/shareddb"
)

const (
	ledgerKind    = shareddb.Kind("ledger")
	ledgerName    = "answers"
	ledgerVersion = 1

	// maxLasting limits the stored answers, which every reload of the policy has to parse.
	maxLasting = 2000
	maxTries   = 20
)

// A Lasting is an answer that has become a rule, and is stored in the database.
type Lasting struct {
	ID      string    `json:"id"`
	Client  string    `json:"client,omitempty"`
	By      string    `json:"by,omitempty"`
	Time    time.Time `json:"time"`
	Expires time.Time `json:"expires,omitzero"`
	Rule    string    `json:"rule"` // as HCL, within its client's block
}

func (l Lasting) lapsed() bool { return !l.Expires.IsZero() && !time.Now().Before(l.Expires) }

// A page holds all the answers in one sealed row, so that someone without the key can't remove a single one.
type page struct {
	Version int       `json:"version"`
	Serial  uint64    `json:"serial"`
	Answers []Lasting `json:"answers"`
}

// A Ledger is a replica's copy of the stored answers, and is safe for concurrent use. It resists rollback: if
// the database has an older page or none, the Ledger writes its own back.
type Ledger struct {
	db   *shareddb.DB
	page atomic.Pointer[page]

	mu       sync.Mutex // held while the database is asked
	revision shareddb.Revision
}

// NewLedger returns a Ledger that is empty until Sync.
func NewLedger(db *shareddb.DB) *Ledger {
	l := &Ledger{db: db}
	l.page.Store(&page{Version: ledgerVersion})
	return l
}

// Answers returns the answers that have not expired, oldest first. It does not contact the database.
func (l *Ledger) Answers() []Lasting {
	return slices.DeleteFunc(slices.Clone(l.page.Load().Answers), Lasting.lapsed)
}

// Sync brings the copy up to date. If it fails, the copy is unchanged.
func (l *Ledger) Sync() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sync()
}

func (l *Ledger) sync() error {
	own := l.page.Load()
	data, revision, err := l.db.GetIfChanged(ledgerKind, ledgerName, l.revision)
	var found page
	if data != nil {
		if err = json.Unmarshal(data, &found); found.Version > ledgerVersion {
			err = shareddb.ErrNewer
		}
	}
	switch {
	case err != nil && (own.Serial == 0 || !errors.Is(err, shareddb.ErrForged)):
		return fmt.Errorf("can't read the lasting answers: %w", err)
	case revision == l.revision && (revision != "" || own.Serial == 0):
		return nil
	case found.Serial < own.Serial:
		_, err := l.store(own, revision)
		return err
	}
	l.page.Store(&found)
	l.revision = revision
	return nil
}

func (l *Ledger) store(p *page, old shareddb.Revision) (bool, error) {
	data, err := json.Marshal(p)
	if err != nil {
		return false, err
	}
	// No row has this revision, so the next sync reads whatever is there, even if that is the old row again.
	l.revision = "unknown"
	return l.db.Swap(ledgerKind, ledgerName, old, data)
}

// change applies edit with a compare-and-swap, and retries if another replica wrote first. So edit may be
// called again with its own result.
func (l *Ledger) change(edit func([]Lasting) ([]Lasting, error)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for range maxTries {
		if err := l.sync(); err != nil {
			return err
		}
		answers, err := edit(l.Answers())
		if err != nil {
			return err
		}
		next := &page{ledgerVersion, l.page.Load().Serial + 1, answers}
		if stored, err := l.store(next, l.revision); err != nil {
			return err
		} else if stored {
			l.page.Store(next)
			return nil
		}
	}
	return errors.New("the lasting answers keep changing; try again")
}

// Add stores an answer, and returns once it is in the database.
func (l *Ledger) Add(a Lasting) error {
	return l.change(func(all []Lasting) ([]Lasting, error) {
		if all = slices.DeleteFunc(all, func(other Lasting) bool { return other.ID == a.ID }); len(all) >= maxLasting {
			return nil, fmt.Errorf("the database has %d lasting answers, which is the most; move some to the policy, and remove them with postern approvals --forget", maxLasting)
		}
		return append(all, a), nil
	})
}

// Forget removes an answer, and returns it.
func (l *Ledger) Forget(id string) (gone Lasting, err error) {
	err = l.change(func(all []Lasting) ([]Lasting, error) {
		if i := slices.IndexFunc(all, func(a Lasting) bool { return a.ID == id }); i >= 0 {
			gone = all[i]
			return slices.Delete(all, i, i+1), nil
		} else if gone.ID == "" {
			return nil, fmt.Errorf("no lasting answer is called %.32q; to list them: postern approvals --lasting", id)
		}
		return all, nil
	})
	return gone, err
}
