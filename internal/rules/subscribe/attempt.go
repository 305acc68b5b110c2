package subscribe

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/internal/util/textfile"
)

const (
	attemptVersion = 1
	maxAttemptSize = 64 << 10
	// retryAfter is for an attempt that failed, or never ended.
	retryAfter = 5 * time.Minute
)

// An Attempt records the latest try at fetching a bundle by any of the user's processes. It only saves work:
// without it, the bundle is fetched again at once.
type Attempt struct {
	Version int       `json:"v"`
	Block   string    `json:"block"` // a hash of what the subscription asked for
	Time    time.Time `json:"time"`
	OK      bool      `json:"ok"`
	Problem string    `json:"problem,omitempty"`
	Refused bool      `json:"refused,omitempty"` // the problem is with the bundle, and not with reaching it
	// ETag is the server's name for the bundle with that Digest.
	ETag   string `json:"etag,omitempty"`
	Digest string `json:"digest,omitempty"`
}

func (s Slot) attemptPath() string { return s.own() + ".json" }

// LastAttempt returns the latest attempt. Its Time is zero if there was none since the subscription last
// changed.
func (s Slot) LastAttempt() Attempt {
	none := Attempt{Version: attemptVersion, Block: fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil, s.URL, s.PublicKeys, s.MinSerial)))}
	var a Attempt
	data, err := textfile.Read(s.attemptPath(), maxAttemptSize)
	if err != nil || json.Unmarshal(data, &a) != nil || a.Version != none.Version || a.Block != none.Block {
		return none
	}
	return a
}

func (s Slot) note(a Attempt) error {
	a.Time = time.Now()
	data, err := json.Marshal(a)
	if err != nil {
		return err
	}
	return atomicfile.Write(s.attemptPath(), data, 0o600)
}

// Retry is how long after a failure the next attempt is made.
func (s Slot) Retry() time.Duration { return min(s.Refresh, retryAfter) }

// Due reports whether it is time for the attempt after a.
func (s Slot) Due(a Attempt) bool {
	wait := s.Refresh
	if expired := s.Warning() != ""; expired || !a.OK {
		wait = s.Retry()
	}
	age := time.Since(a.Time)
	return age >= wait || age < 0 // the clock was set back
}

// Claim reports whether an attempt is due. If several processes ask at once, only one is told so.
func (s Slot) Claim() (due bool, err error) {
	err = locked(s.dir, func() error {
		a := s.LastAttempt()
		if due = s.Due(a); !due {
			return nil
		}
		a.OK = false
		return s.note(a)
	})
	if err != nil {
		return false, s.notStored(err)
	}
	return due, nil
}
