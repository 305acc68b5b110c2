package policy

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/policy/internal/hclfile"
)

// maxRate bounds the number of request times that a proxy must remember to enforce a rate exactly.
const maxRate = 1_000_000

// A Rate is the number of requests that may start within any period of length Per. The zero Rate is
// unlimited.
type Rate struct {
	Requests int
	Per      time.Duration
}

// Rate returns the rule's rate limit. Counting requests is up to the caller.
func (r *Rule) Rate() Rate { return r.rate }

// Expires returns when the rule stops matching, or the zero Time.
func (r *Rule) Expires() time.Time { return r.expires }

func (r *Rule) expired() bool { return !r.expires.IsZero() && !time.Now().Before(r.expires) }

func (r *Rule) expiry() string {
	return fmt.Sprintf("%s expired at %s", r.id, inUTC(r.expires))
}

func readRate(r *Rule, v hclfile.Value) {
	text := v.Text()
	if text == "" {
		return
	}
	count, unit, _ := strings.Cut(strings.ReplaceAll(text, " ", ""), "/")
	n, err := strconv.Atoi(count)
	per, ok := syntax.ParseDuration(unit)
	if err != nil || n < 1 || n > maxRate || !ok {
		v.Fail(`rate is a number of requests, up to a million, in each s, m, h or d, as in "100/m" or "5/10s"`)
		return
	}
	r.rate, r.summary = Rate{n, per}, r.summary+"; at most "+text
}

func (f *fileLoader) readExpiry(r *Rule, v hclfile.Value) {
	text := v.Text()
	if text == "" {
		return
	}
	if d, ok := syntax.ParseDuration(text); ok && text[0] >= '0' && text[0] <= '9' {
		r.expires, r.summary = f.policy.started.Add(d), r.summary+"; for the first "+text+" of a run"
		return
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339, "2006-01-02T15:04Z07:00"} {
		if t, err := time.Parse(layout, text); err == nil && !t.IsZero() {
			if r.expires, r.summary = t, r.summary+"; until "+text; r.expired() {
				f.warn(f.at(v.Line), r.expiry())
			}
			return
		}
	}
	v.Fail(`expires takes a date in UTC, as in "2027-01-31", a time with its zone, as in "2027-01-31T18:00:00+01:00", or a part of each run, as in "8h"`)
}
