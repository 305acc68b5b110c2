package summary

import (
	"time"

	"github.com/postern/postern/audit"
)

const maxBuckets = 120

// A Chart is Counts over time. It has a maximum number of buckets, which widen as the run goes on.
type Chart struct {
	Start   int64    `json:"start"` // in Unix seconds, a multiple of Width
	Width   int64    `json:"width"` // in seconds
	Buckets []Counts `json:"buckets"`
}

// add counts n decisions. If the clock was set back to before the first event, they go in the first bucket.
func (c *Chart) add(at time.Time, d audit.Decision, n int) {
	second := max(at.Unix(), 0)
	if c.Width == 0 {
		c.Start, c.Width = second, 1
	}
	for (second-c.Start)/c.Width >= maxBuckets {
		c.widen()
	}
	switch b := c.bucket(second); d {
	case audit.Allow:
		b.Allowed += n
	case audit.Monitor:
		b.Monitored += n
	default:
		b.Blocked += n
	}
}

func (c *Chart) bucket(second int64) *Counts {
	i := int(max(second-c.Start, 0) / c.Width)
	for len(c.Buckets) <= i {
		c.Buckets = append(c.Buckets, Counts{})
	}
	return &c.Buckets[i]
}

// widen switches to the next round width. That is a multiple of the current one, so no bucket is split.
func (c *Chart) widen() {
	const minute, hour = 60, 3600
	width := 2 * c.Width
	for _, round := range [...]int64{2, 10, 30, minute, 2 * minute, 10 * minute, 30 * minute, hour, 2 * hour, 6 * hour} {
		if round > c.Width {
			width = round
			break
		}
	}
	wider := Chart{Start: c.Start - c.Start%width, Width: width}
	for i, b := range c.Buckets {
		wider.bucket(c.Start + int64(i)*c.Width).add(b)
	}
	*c = wider
}
