package session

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

// bundlePoll is how often signed bundles are compared with the wall clock. One long timer
// would not do, because timers stand still while a laptop sleeps.
const bundlePoll = time.Second

// A bundleWatch keeps the signed policy bundles of one session up to date.
type bundleWatch struct {
	*Session
	logged  map[string]string    // the latest message for each bundle and topic
	started map[string]time.Time // when each bundle's latest sync began
	syncing atomic.Bool
}

// refreshBundles has bundles fetched when they are due. watchFiles then finds the new copies.
func (s *Session) refreshBundles(ctx context.Context) {
	w := &bundleWatch{Session: s, logged: map[string]string{}, started: map[string]time.Time{}}
	// The first pass only logs, because start-up has already shown its warnings to the user.
	for tell := false; ; tell = true {
		pause := bundlePoll
		for _, sub := range s.Current().Settings().Subscriptions {
			w.check(sub, tell)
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

func (w *bundleWatch) check(sub policy.Subscription, tell bool) {
	slot := subscribe.For(w.Project.StateDir, sub)
	attempt := slot.LastAttempt()
	if slot.Due(attempt) && time.Since(w.started[sub.Name]) >= slot.Retry() && !w.syncing.Swap(true) {
		w.started[sub.Name] = time.Now()
		w.startSync(slot)
	}
	// A bundle's rules expire by themselves, but its mode and other settings need a reload.
	if end := sub.Lapses(); !sub.Lapsed && !end.IsZero() && !time.Now().Before(end) {
		w.reload("bundle " + sub.Name + " expired")
	}
	if sub.Bundle != nil {
		w.reportChange(sub.Name+" serial", audit.Bundle, fmt.Sprintf("bundle %q has serial %d", sub.Name, sub.Bundle.Serial), false)
	}
	w.reportChange(sub.Name+" expiry", audit.Bundle, sub.Warning(), tell)
	// The user hears of a copy that was refused, but not of being offline.
	w.reportChange(sub.Name+" problem", audit.Kept, attempt.Problem, tell && attempt.Refused)
}

// startSync fetches in a separate process that can outlive the session. Otherwise a
// machine with only short runs would never finish a fetch, or its runs would have to wait.
func (w *bundleWatch) startSync(slot subscribe.Slot) {
	var stderr strings.Builder
	cmd := exec.Command(platform.Self(), "sync", "--if-due")
	cmd.Args[0], cmd.Dir, cmd.Stderr = "postern", w.Project.Dir, &stderr
	platform.Detach(cmd)
	before := slot.LastAttempt().Time
	err := cmd.Start()
	go func() {
		defer w.syncing.Store(false)
		if err == nil {
			err = cmd.Wait()
		}
		// If the process got as far as saving its attempt, the next check reports that.
		if err != nil && slot.LastAttempt().Time.Equal(before) {
			w.report(audit.Kept, fmt.Sprintf("can't refresh bundle %q (%v): %s", slot.Name, err, strings.TrimPrefix(strings.TrimSpace(stderr.String()), "postern: ")), false)
		}
	}()
}

// reportChange reports a message unless it is empty or the same as the topic's last one.
func (w *bundleWatch) reportChange(topic string, reason audit.Reason, message string, tell bool) {
	if w.logged[topic] != message && message != "" {
		w.report(reason, message, tell)
	}
	w.logged[topic] = message
}

func (w *bundleWatch) report(reason audit.Reason, message string, tell bool) {
	defer w.HoldReloads()()
	if w.reloads.stopped {
		return // The log is about to close.
	}
	_, _ = w.Record(audit.Event{Kind: audit.Policy, Reason: reason, Message: message})
	if tell {
		w.Tell(textfile.Printable(strings.Join(strings.Fields(message), " ")))
	}
}
