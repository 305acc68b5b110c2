// Package metrics counts a server's events, and writes the counts in Prometheus's text format.
//
// A label's value is always a client block's name or one of the log's codes. It is never text that a client
// has sent, so the number of series is bounded.
package metrics

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/postern/postern/audit"
)

const (
	// ContentType is the media type of Write's output.
	ContentType = "text/plain; version=0.0.4; charset=utf-8"
	// maxClients is how many clients get their own label. Any more are counted under overflow, which is not a
	// valid name for a client block.
	maxClients = 256
	overflow   = "(other)"
)

// bounds are the upper bounds of the histogram's buckets, in seconds. A model may think for minutes.
var bounds = [...]float64{0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 300}

// A Set holds a server's counters. The zero value is ready to use, and it is safe for concurrent use.
type Set struct {
	mu        sync.Mutex
	clients   map[string]*counts
	reloads   map[audit.Reason]uint64
	logErrors uint64
}

type counts struct {
	decisions        map[decision]uint64
	failures, tokens map[audit.Reason]uint64
	sent, received   int64
	buckets          [len(bounds) + 1]uint64
	seconds          float64
}

type decision struct {
	kind     audit.Kind
	decision audit.Decision
	reason   audit.Reason
}

// Observe counts an event. A refusal that stands for several is counted as that many.
func (s *Set) Observe(e *audit.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clients == nil {
		s.clients, s.reloads = map[string]*counts{}, map[audit.Reason]uint64{}
	}
	switch {
	case e.Kind == audit.Policy:
		s.reloads[e.Reason]++
	case e.Kind == audit.Token:
		s.of(e.Client).tokens[e.Reason]++
	case e.Kind == audit.Result:
		s.of(e.Client).addResult(e)
	case e.Decision != "":
		s.of(e.Client).decisions[decision{e.Kind, e.Decision, e.Reason}] += uint64(e.Times())
	}
}

// LogFailed counts an event that could not be written.
func (s *Set) LogFailed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.logErrors++
}

func (s *Set) of(client string) *counts {
	if s.clients[client] == nil && len(s.clients) >= maxClients {
		client = overflow
	}
	if s.clients[client] == nil {
		s.clients[client] = &counts{decisions: map[decision]uint64{}, failures: map[audit.Reason]uint64{}, tokens: map[audit.Reason]uint64{}}
	}
	return s.clients[client]
}

func (c *counts) addResult(e *audit.Event) {
	if c.sent, c.received = c.sent+e.Sent, c.received+e.Received; e.Reason != "" {
		c.failures[e.Reason]++
	}
	if e.Status != 0 {
		i, _ := slices.BinarySearch(bounds[:], e.Millis/1000)
		c.buckets[i]++
		c.seconds += e.Millis / 1000
	}
}

// State holds the gauges, which are read when the metrics are written.
type State struct {
	Ready       bool
	Connections map[string]int // by client
	Questions   int
	// Expiry is when the gateway's own certificate expires, in Unix seconds, or 0 if it has none.
	Expiry int64
}

// A page builds the text format. Each sample belongs to the family that was begun last.
type page struct {
	strings.Builder
	name string
}

func (p *page) family(name, kind, help string) {
	p.name = "postern_" + name
	fmt.Fprintf(p, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", p.name, help, kind)
}

func (p *page) sample(suffix, labels string, value float64) {
	if labels != "" {
		labels = "{" + labels + "}"
	}
	fmt.Fprintf(p, "%s%s%s %s\n", p.name, suffix, labels, strconv.FormatFloat(value, 'f', -1, 64))
}

func (p *page) byReason(labels string, counts map[audit.Reason]uint64) {
	for _, reason := range slices.Sorted(maps.Keys(counts)) {
		p.sample("", fmt.Sprintf("%sreason=%q", labels, reason), float64(counts[reason]))
	}
}

// Write writes every metric to w. It holds no lock while it writes, so a slow reader delays nobody.
func (s *Set) Write(w io.Writer, now State) {
	var p page
	p.family("ready", "gauge", "1 if new connections are served.")
	p.sample("", "", map[bool]float64{true: 1}[now.Ready])
	p.family("questions", "gauge", "Questions that wait for an answer.")
	p.sample("", "", float64(now.Questions))
	if now.Expiry != 0 {
		p.family("certificate_expiry_timestamp_seconds", "gauge", "When the gateway's own certificate expires.")
		p.sample("", "", float64(now.Expiry))
	}
	p.family("connections", "gauge", "Open connections.")
	open := map[string]int{}
	for i, client := range slices.Sorted(maps.Keys(now.Connections)) {
		open[map[bool]string{true: client, false: overflow}[i < maxClients]] += now.Connections[client]
	}
	for _, client := range slices.Sorted(maps.Keys(open)) {
		p.sample("", fmt.Sprintf("client=%q", client), float64(open[client]))
	}
	s.writeCounts(&p)
	_, _ = io.WriteString(w, p.String())
}

func (s *Set) writeCounts(p *page) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p.family("log_errors_total", "counter", "Events that could not be logged, and so were refused.")
	p.sample("", "", float64(s.logErrors))
	p.family("policy_events_total", "counter", "Reloads, and changes that were not taken.")
	p.byReason("", s.reloads)
	eachClient := func(name, kind, help string, write func(label string, c *counts)) {
		p.family(name, kind, help)
		for _, client := range slices.Sorted(maps.Keys(s.clients)) {
			write(fmt.Sprintf("client=%q", client), s.clients[client])
		}
	}
	eachClient("decisions_total", "counter", "Decisions on look-ups, connections, requests and questions.", func(label string, c *counts) {
		for _, d := range slices.SortedFunc(maps.Keys(c.decisions), func(a, b decision) int {
			return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.decision, b.decision), cmp.Compare(a.reason, b.reason))
		}) {
			p.sample("", fmt.Sprintf("%s,kind=%q,decision=%q,reason=%q", label, d.kind, d.decision, d.reason), float64(c.decisions[d]))
		}
	})
	eachClient("failures_total", "counter", "Allowed connections and requests that failed.", func(label string, c *counts) { p.byReason(label+",", c.failures) })
	eachClient("token_events_total", "counter", "What happened to credentials' tokens.", func(label string, c *counts) { p.byReason(label+",", c.tokens) })
	eachClient("sent_bytes_total", "counter", "Bytes sent upstream, by what has ended.", func(label string, c *counts) { p.sample("", label, float64(c.sent)) })
	eachClient("received_bytes_total", "counter", "Bytes from upstream, by what has ended.", func(label string, c *counts) { p.sample("", label, float64(c.received)) })
	eachClient("request_duration_seconds", "histogram", "From the decision on a request to the end of its answer.", func(label string, c *counts) {
		var total uint64
		for i, n := range c.buckets {
			bound := "+Inf"
			if total += n; i < len(bounds) {
				bound = strconv.FormatFloat(bounds[i], 'f', -1, 64)
			}
			p.sample("_bucket", fmt.Sprintf("%s,le=%q", label, bound), float64(total))
		}
		p.sample("_sum", label, c.seconds)
		p.sample("_count", label, float64(total))
	})
}
