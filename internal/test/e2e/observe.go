//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/session/approval"
)

// Events returns the log of the last run.
func (w *World) Events() []audit.Event {
	w.Helper()
	var events []audit.Event
	for rec, err := range audit.Read(strings.NewReader(w.Postern("log", "--json").Succeeds().Stdout)) {
		w.Must(err)
		events = append(events, rec.Event)
	}
	return events
}

// WantLogged checks that the last run logged an event that matches want, and returns the first one.
func (w *World) WantLogged(want audit.Event) audit.Event {
	w.Helper()
	events := w.Events()
	for _, e := range events {
		if Fits(e.Kind, want.Kind) && Fits(e.Door, want.Door) && Fits(e.Decision, want.Decision) && Fits(e.Host, want.Host) &&
			Fits(e.Port, want.Port) && Fits(e.Method, want.Method) && Fits(e.Path, want.Path) && Fits(e.Reason, want.Reason) &&
			Fits(e.Rule, want.Rule) && Fits(e.Credential, want.Credential) && Fits(e.Status, want.Status) {
			return e
		}
	}
	w.Errorf("the log has no event like %+v:\n%s", want, w.Postern("log").Stdout)
	return audit.Event{}
}

// Fits reports whether got matches want. The zero value matches anything.
func Fits[T comparable](got, want T) bool {
	var unset T
	return want == unset || got == want
}

// WantNoPackets checks that nothing at all has reached the far side of the network.
func (w *World) WantNoPackets() {
	w.Helper()
	if packets := w.Net.Packets(); len(packets) > 0 {
		w.Errorf("the network saw %q", packets)
	}
}

// AwaitEvent waits until the log has such an event, with the words in its message.
func (w *World) AwaitEvent(kind audit.Kind, reason audit.Reason, words string) {
	w.Helper()
	w.Eventually(fmt.Sprintf("the log has %s, %s, %q", kind, reason, words), func() bool {
		for rec, err := range audit.Read(strings.NewReader(w.Postern("log", "--json").Stdout)) {
			if err == nil && rec.Kind == kind && rec.Reason == reason && strings.Contains(rec.Message, words) {
				return true
			}
		}
		return false
	})
}

// Questions returns the requests that wait for approval.
func (w *World) Questions() []approval.Question {
	w.Helper()
	var all []approval.Question
	for line := range strings.Lines(w.Postern("approvals", "--json").Succeeds().Stdout) {
		var q approval.Question
		w.Must(json.Unmarshal([]byte(line), &q))
		all = append(all, q)
	}
	return all
}

// AwaitQuestion returns the only question, once that many clients wait for it.
func (w *World) AwaitQuestion(waiting int) approval.Question {
	w.Helper()
	var all []approval.Question
	w.Eventually("a question is asked", func() bool {
		all = w.Questions()
		return slices.ContainsFunc(all, func(q approval.Question) bool { return q.Waiting == waiting })
	})
	if len(all) != 1 {
		w.Fatalf("want one question, got %+v", all)
	}
	return all[0]
}

// WantNoQuestion checks that no request waits for approval.
func (w *World) WantNoQuestion() {
	w.Helper()
	w.Postern("approvals").Succeeds().Prints("nothing is waiting")
}

// RefusalsIn counts the log lines that block for a reason, and the refusals that those lines stand for.
func RefusalsIn(events []audit.Event, reason audit.Reason) (lines, refusals int) {
	for _, e := range events {
		if e.Blocked() && e.Reason == reason {
			lines, refusals = lines+1, refusals+e.Times()
		}
	}
	return lines, refusals
}

// PrintedRemedy runs the postern allow command that a refusal has printed.
func (w *World) PrintedRemedy(refusal Result) Result {
	w.Helper()
	_, line, found := strings.Cut(refusal.Stdout, "outside the sandbox: postern allow ")
	refusal.Check(found, "a postern allow command")
	line, _, _ = strings.Cut(line, "\n")
	return w.Outside(Binary() + " allow " + line).Succeeds()
}
