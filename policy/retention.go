package policy

import (
	"cmp"
	"math"
	"strings"
	"time"

	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/policy/internal/hclfile"
)

const (
	defaultMaxAge  = 90 * 24 * time.Hour
	defaultMaxSize = 1 << 30
	unlimited      = "unlimited"
)

// Retention says how long a workspace's logs are kept. An unlimited value is math.MaxInt64.
type Retention struct {
	MaxAge  time.Duration
	MaxSize int64    // MaxSize is the total size of the logs, in bytes.
	at      Position // at is the last audit block, or zero if there is none.
}

func (r Retention) withDefaults() Retention {
	return Retention{cmp.Or(r.MaxAge, defaultMaxAge), cmp.Or(r.MaxSize, defaultMaxSize), r.at}
}

func (f *fileLoader) readRetention(b *hclfile.Block) {
	var ok bool
	r := &f.policy.retention
	r.at = f.at(b.Line)
	switch v := b.Get("max_age"); v.Text() {
	case "":
	case unlimited:
		r.MaxAge = math.MaxInt64
	default:
		// Refuse minutes, because whoever writes "6m" means months.
		if r.MaxAge, ok = syntax.ParseDuration(v.Text()); !ok || r.MaxAge < time.Hour || strings.Contains(v.Text(), "m") {
			v.Fail(`max_age is a number of hours or days, as in "12h" or "30d", or "unlimited"`)
		}
	}
	switch v := b.Get("max_size"); v.Text() {
	case "":
	case unlimited:
		r.MaxSize = math.MaxInt64
	default:
		if r.MaxSize, ok = syntax.ParseSize(v.Text()); !ok {
			v.Fail(`max_size is a whole number and a unit, as in "500MB" or "2GiB", or "unlimited"`)
		}
	}
}
