package proxy

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/policy"
)

// rateLimits enforces the rate of each rule that has one.
type rateLimits struct {
	mu      sync.Mutex
	windows map[ruleName]*connlimit.Window
}

// A ruleName identifies a rule across reloads of the policy.
type ruleName struct {
	layer policy.Layer
	id    string
}

func nameOf(r *policy.Rule) ruleName { return ruleName{r.Position().Layer, r.ID()} }

// apply counts the request e against rules, unless it is already refused. If a rule's
// rate is used up, apply returns a refusal and the time after which to try again.
func (l *rateLimits) apply(e audit.Event, rules []*policy.Rule) (_ audit.Event, retryAfter time.Duration) {
	if e.Blocked() {
		return e, 0
	}
	full, wait := l.take(rules)
	if full == nil {
		return e, 0
	}
	e.Credential = ""
	return denied(explain.Citing(e, full), audit.Rate, fmt.Sprintf("%s allows %d requests in %v", full.ID(), full.Rate().Requests, full.Rate().Per)), wait
}

// take counts a request against all the rules. If one is used up, it counts the request
// against none, and returns that rule and how long it is until the rule has room.
func (l *rateLimits) take(rules []*policy.Rule) (full *policy.Rule, wait time.Duration) {
	hasRate := func(r *policy.Rule) bool { return r.Rate().Requests > 0 }
	if !slices.ContainsFunc(rules, hasRate) {
		return nil, 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for _, r := range rules {
		if l.windows[nameOf(r)] == nil {
			l.windows[nameOf(r)] = new(connlimit.Window)
		}
		if wait := l.windows[nameOf(r)].Wait(now, r.Rate().Requests, r.Rate().Per); wait > 0 {
			return r, wait
		}
	}
	for _, r := range rules {
		if hasRate(r) {
			l.windows[nameOf(r)].Add(now)
		}
	}
	return nil, 0
}

// meteredRules returns the rules whose rates a request counts against: the allow
// rules that match it, and of the credentials only the one that it gets.
func meteredRules(d policy.Decision, used *policy.Credential) []*policy.Rule {
	switch {
	case used == nil || len(d.Credentials) == 1 && slices.Contains(d.Grants, used.Rule):
		return d.Grants
	case !slices.Contains(d.Grants, used.Rule):
		return append(slices.Clone(d.Grants), used.Rule) // this credential allows nothing by itself
	}
	return append(slices.DeleteFunc(slices.Clone(d.Grants), func(r *policy.Rule) bool {
		return slices.ContainsFunc(d.Credentials, func(c *policy.Credential) bool { return c.Rule == r })
	}), used.Rule)
}
