package export

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

// A collector is a mock OTLP server.
type collector struct {
	mu      sync.Mutex
	down    bool
	maxBody int
	invalid string // a batch with this text gets a 400
	lines   []string
}

func (c *collector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var request exportRequest
	switch body, _ := io.ReadAll(r.Body); {
	case c.down:
		w.WriteHeader(http.StatusBadGateway)
	case len(body) > c.maxBody:
		w.WriteHeader(http.StatusRequestEntityTooLarge)
	case json.Unmarshal(body, &request) != nil, c.invalid != "" && strings.Contains(string(body), c.invalid):
		w.WriteHeader(http.StatusBadRequest)
	default:
		for _, record := range request.ResourceLogs[0].ScopeLogs[0].LogRecords {
			c.lines = append(c.lines, record.Body.String)
		}
	}
}

func TestALaterRunSendsWhatAnOutageLeft(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	c := &collector{down: true, maxBody: 4 << 10}
	server := httptest.NewServer(c)
	defer server.Close()
	dir := t.TempDir()
	var warnings []string
	newExporter := func() *Exporter {
		return New(policy.Export{Name: "siem", OTLP: server.URL}, dir, secret.Places{Client: server.Client()}, func(w string) { warnings = append(warnings, w) })
	}

	path := filepath.Join(dir, "run.jsonl")
	log, err := audit.Open(path, "r")
	must(err)
	_, err = log.Write(audit.Event{Kind: audit.Run, Phase: audit.Start})
	must(err)
	stop, err := newExporter().Follow(path, "r")
	must(err)
	for i := range 20 {
		_, err := log.Write(audit.Event{Kind: audit.DNS, Decision: audit.Deny, Host: fmt.Sprint("n", i, ".test")})
		must(err)
	}
	must(log.Close())
	if stop(time.Minute); !strings.Contains(strings.Join(warnings, "\n"), "not sent yet") {
		t.Errorf("the warnings are %q", warnings)
	}
	stored, err := os.ReadFile(path)
	must(err)
	must(os.Remove(path)) // as pruning would

	c.mu.Lock()
	c.down = false
	c.mu.Unlock()
	for _, want := range []int{21, 0} {
		if sent, err := newExporter().Drain(t.Context()); sent != want || err != nil {
			t.Errorf("sent %d events, want %d: %v", sent, want, err)
		}
	}
	if want := strings.Split(strings.TrimSpace(string(stored)), "\n"); !slices.Equal(c.lines, want) {
		t.Errorf("the collector has %d lines, which differ from the log's %d", len(c.lines), len(want))
	}
}

func TestARefusedBatchIsSetAsideAndHoldsNothingUp(t *testing.T) {
	c := &collector{maxBody: 1 << 20, invalid: "odd.test"}
	server := httptest.NewServer(c)
	defer server.Close()
	dir := t.TempDir()
	var warnings []string
	x := New(policy.Export{Name: "siem", OTLP: server.URL}, dir, secret.Places{Client: server.Client()}, func(w string) { warnings = append(warnings, w) })
	for run, host := range []string{"odd.test", "usual.test"} {
		path := filepath.Join(dir, host)
		log, err := audit.Open(path, fmt.Sprint(run))
		if err != nil {
			t.Fatal(err)
		}
		_, _ = log.Write(audit.Event{Kind: audit.DNS, Host: host})
		e, err := enqueue(x.dir, path, fmt.Sprint(run))
		_, _ = log.Write(audit.Event{Kind: audit.DNS, Host: host})
		if err := errors.Join(err, log.Close()); err != nil {
			t.Fatal(err)
		}
		e.close()
	}
	drain := func(want int) {
		t.Helper()
		if sent, err := x.Drain(t.Context()); sent != want || err != nil {
			t.Fatalf("sent %d events, want %d: %v", sent, want, err)
		}
	}
	if drain(2); len(warnings) != 1 || !strings.Contains(warnings[0], "set aside") {
		t.Errorf("the warnings are %q", warnings)
	}
	c.mu.Lock()
	c.invalid = ""
	c.mu.Unlock()
	drain(0)
	for _, want := range []int{2, 0} {
		if err := x.Requeue(); err != nil {
			t.Fatal(err)
		}
		drain(want)
	}
}

func TestSyslogFramesGiveEachMessagesLength(t *testing.T) {
	rest := string(frame([]audit.Record{
		{Event: audit.Event{Run: "r", Kind: audit.DNS, Decision: audit.Deny}, Line: []byte(`{"host":"é"}`)},
		{Event: audit.Event{Run: "r", Kind: audit.Run}, Line: []byte(`{}`)},
	}))
	for _, want := range [][2]string{{"<132>1 ", ` postern r dns - {"host":"é"}`}, {"<134>1 ", " postern r run - {}"}} {
		length, after, _ := strings.Cut(rest, " ")
		n, _ := strconv.Atoi(length)
		if n > len(after) || !strings.HasPrefix(after, want[0]) || !strings.HasSuffix(after[:n], want[1]) {
			t.Fatalf("got %q, want %q", rest, want)
		}
		rest = after[n:]
	}
	if rest != "" {
		t.Errorf("%q is left over", rest)
	}
}
