package view

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/policy"
)

// A Filter selects the events that match all of its fields that are set.
type Filter struct {
	// Blocked selects unexpected refusals and monitored events.
	Blocked     bool
	Run         string
	Since       time.Time
	Hosts       *Hosts
	Decisions   []audit.Decision
	Kinds       []audit.Kind
	Credentials []string
	Clients     []string
}

// Match reports whether the filter selects e.
func (f *Filter) Match(e *audit.Event) bool {
	return (!f.Blocked || e.Unexpected() || e.Decision == audit.Monitor) &&
		(f.Run == "" || e.Run == f.Run) && (f.Since.IsZero() || !e.Time.Before(f.Since)) &&
		among(f.Decisions, e.Decision) && among(f.Kinds, e.Kind) && among(f.Credentials, e.Credential) &&
		among(f.Clients, e.Client) && (f.Hosts == nil || f.Hosts.match(e))
}

func among[T comparable](wanted []T, v T) bool { return len(wanted) == 0 || slices.Contains(wanted, v) }

// Hosts is a list of host patterns. It matches the same targets as a deny rule with those patterns.
type Hosts struct{ denying *policy.Policy }

// ParseHosts parses host patterns, written as in a policy.
func ParseHosts(entries []string) (*Hosts, error) {
	pol, err := draft.Rule{Deny: true, Hosts: entries}.Alone()
	if err != nil {
		return nil, err
	}
	return &Hosts{pol}, nil
}

func (h *Hosts) match(e *audit.Event) bool {
	if host, err := policy.ParseHost(e.Host); err == nil {
		return h.has(policy.Target{Host: host, Port: e.Port})
	}
	return slices.ContainsFunc(e.Hosts, func(entry string) bool {
		t, err := policy.ParseTarget(strings.TrimLeft(entry, "*."), 443)
		return err == nil && h.has(t)
	})
}

func (h *Hosts) has(t policy.Target) bool {
	return h.denying.DecideConnection(t).Reason == policy.ByRule
}

// ParseDecisions checks the names of decisions.
func ParseDecisions(names []string) ([]audit.Decision, error) {
	return choose(names, audit.Allow, audit.Deny, audit.Ask, audit.Monitor)
}

// ParseKinds checks the names of kinds.
func ParseKinds(names []string) ([]audit.Kind, error) {
	return choose(names, audit.Run, audit.DNS, audit.Connect, audit.HTTP, audit.Result, audit.Token, audit.Approval, audit.Policy,
		audit.Exec, audit.File, audit.SSH, audit.Sign, audit.Login)
}

func choose[T ~string](names []string, known ...T) ([]T, error) {
	chosen := make([]T, len(names))
	for i, name := range names {
		if chosen[i] = T(strings.ToLower(strings.TrimSpace(name))); !slices.Contains(known, chosen[i]) {
			return nil, fmt.Errorf("%.32q is none of %s", name, strings.ReplaceAll(strings.Trim(fmt.Sprint(known), "[]"), " ", ", "))
		}
	}
	return chosen, nil
}

// ParseSince parses a duration before now, a date with or without a time, or a time of day, which means its
// latest occurrence. The time zone is that of now unless the text has one.
func ParseSince(text string, now time.Time) (time.Time, error) {
	if d, ok := syntax.ParseDuration(text); ok {
		return now.Add(-d), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), now.Location()); err == nil {
			return t, nil
		}
	}
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if t, err := time.Parse(layout, text); err == nil {
			t = time.Date(now.Year(), now.Month(), now.Day(), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), now.Location())
			if t.After(now) {
				t = t.AddDate(0, 0, -1)
			}
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf(`%.40q is not a length of time or a date, as in 30m, 7d, 14:30, 2026-01-02 or "2026-01-02 14:30"`, text)
}
