package digest

import (
	"slices"
	"time"

	"github.com/postern/postern/audit"
)

const maxBuckets = 120

// Counts are of tunnels and requests, and for Blocked of look-ups too.
type Counts struct {
	Allowed   int `json:"allowed"`
	Monitored int `json:"monitored"`
	Blocked   int `json:"blocked"`
}

func (c *Counts) add(other Counts) {
	c.Allowed += other.Allowed
	c.Monitored += other.Monitored
	c.Blocked += other.Blocked
}

// Traffic is Counts over time. Its buckets widen as the run goes on.
type Traffic struct {
	Start   int64    `json:"start"` // in Unix seconds, a multiple of Width
	Width   int64    `json:"width"` // in seconds
	Buckets []Counts `json:"buckets"`
}

// add puts what is dated before the first event, as after a change of the clock, in the first bucket.
func (t *Traffic) add(at time.Time, d audit.Decision, n int) {
	second := max(at.Unix(), 0)
	if t.Width == 0 {
		t.Start, t.Width = second, 1
	}
	for (second-t.Start)/t.Width >= maxBuckets {
		t.widen()
	}
	switch b := t.bucket(second); d {
	case audit.Allow:
		b.Allowed += n
	case audit.Monitor:
		b.Monitored += n
	default:
		b.Blocked += n
	}
}

func (t *Traffic) bucket(second int64) *Counts {
	i := int(max(second-t.Start, 0) / t.Width)
	for len(t.Buckets) <= i {
		t.Buckets = append(t.Buckets, Counts{})
	}
	return &t.Buckets[i]
}

// widen takes the next round width that the present one divides, so that no bucket is split.
func (t *Traffic) widen() {
	const minute, hour = 60, 3600
	width := 2 * t.Width
	for _, round := range [...]int64{2, 10, 30, minute, 2 * minute, 10 * minute, 30 * minute, hour, 2 * hour, 6 * hour} {
		if round > t.Width {
			width = round
			break
		}
	}
	wider := Traffic{Start: t.Start - t.Start%width, Width: width}
	for i, b := range t.Buckets {
		wider.bucket(t.Start + int64(i)*t.Width).add(b)
	}
	*t = wider
}

func (t *Traffic) total() (sum Counts) {
	for _, b := range t.Buckets {
		sum.add(b)
	}
	return sum
}

func (t *Traffic) clone() Traffic { return Traffic{t.Start, t.Width, slices.Clone(t.Buckets)} }
