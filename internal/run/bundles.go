package run

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/rules/subscribe"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// bundlePoll is by the wall clock, as a timer stands still while a laptop sleeps.
const bundlePoll = time.Second

// A bundleWatch follows the bundles of one session.
type bundleWatch struct {
	*session
	logged   map[string]string    // the latest message about each bundle and topic
	started  map[string]time.Time // of the latest sync for each bundle
	syncing  atomic.Bool
	settling bool // it is the first look, whose news the user has had already
}

// bundleWarnings tell of the bundles that had expired at the start.
func (s *session) bundleWarnings() (lines []string) {
	for _, sub := range s.policy.Subscriptions() {
		if warning := sub.Warning(); warning != "" {
			lines = append(lines, warning)
		}
	}
	return lines
}

// refreshBundles has bundles fetched when they are due. watchFiles then finds the new copies.
func (s *session) refreshBundles(ctx context.Context) {
	w := &bundleWatch{session: s, logged: map[string]string{}, started: map[string]time.Time{}, settling: true}
	for ; ; w.settling = false {
		pause := bundlePoll
		for _, sub := range s.currentPolicy().Subscriptions() {
			w.look(sub)
			if left := time.Until(sub.Lapses()); left > 0 {
				pause = min(pause, left)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (w *bundleWatch) look(sub policy.Subscription) {
	slot := subscribe.For(w.project.StateDir, sub)
	attempt := slot.LastAttempt()
	if slot.Due(attempt) && time.Since(w.started[sub.Name]) >= slot.Retry() && !w.syncing.Swap(true) {
		w.started[sub.Name] = time.Now()
		w.startSync(slot)
	}
	// Rules lapse by themselves. A mode and the like take a reload.
	if end := sub.Lapses(); !sub.Lapsed && !end.IsZero() && !time.Now().Before(end) {
		w.reload()
	}
	if sub.Bundle != nil {
		w.onChange(sub.Name+" serial", audit.Bundle, fmt.Sprintf("bundle %q has serial %d", sub.Name, sub.Bundle.Serial), false)
	}
	w.onChange(sub.Name+" expiry", audit.Bundle, sub.Warning(), !w.settling)
	// To be offline is no news.
	w.onChange(sub.Name+" problem", audit.Kept, attempt.Problem, attempt.Refused && !w.settling)
}

// startSync leaves the fetch to a process that can outlast the run. Otherwise a
// machine that has only short runs would never finish one, or they would have to wait.
func (w *bundleWatch) startSync(slot subscribe.Slot) {
	var complaint strings.Builder
	cmd := exec.Command(platform.Self(), "sync", "--if-due")
	cmd.Args[0], cmd.Dir, cmd.Stderr = "postern", w.project.Dir, &complaint
	platform.Detach(cmd)
	before := slot.LastAttempt().Time
	err := cmd.Start()
	go func() {
		defer w.syncing.Store(false)
		if err == nil {
			err = cmd.Wait()
		}
		// What it could note down, the next look finds.
		if err != nil && slot.LastAttempt().Time.Equal(before) {
			w.report(audit.Kept, fmt.Sprintf("can't refresh bundle %q (%v): %s", slot.Name, err, strings.TrimPrefix(strings.TrimSpace(complaint.String()), "postern: ")), false)
		}
	}()
}

func (w *bundleWatch) onChange(topic string, reason audit.Reason, message string, tell bool) {
	if w.logged[topic] != message && message != "" {
		w.report(reason, message, tell)
	}
	w.logged[topic] = message
}

func (w *bundleWatch) report(reason audit.Reason, message string, tell bool) {
	w.reloading.mu.Lock()
	defer w.reloading.mu.Unlock()
	if w.reloading.stopped {
		return
	}
	// A log that fails stops the traffic itself.
	_, _ = w.record(audit.Event{Kind: audit.Policy, Reason: reason, Message: message})
	if tell {
		w.notices.tell(textfile.Printable(strings.Join(strings.Fields(message), " ")))
	}
}
