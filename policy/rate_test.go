package policy_test

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern/postern/policy"
)

func TestExpiry(t *testing.T) {
	// The clock starts at the beginning of the year 2000.
	synctest.Test(t, func(t *testing.T) {
		p := mustLoad(t, `
			allow "date" {
				hosts   = ["date.test"]
				expires = "2000-01-02"
			}
			credential "part" {
				hosts   = ["part.test", "both.test"]
				secret  = env("K")
				expires = "1d"
			}
			allow "always" { hosts = ["always.test", "both.test"] }
			deny "freeze" {
				hosts   = ["always.test", "203.0.113.0/24"]
				expires = "2000-01-02T01:00:00+01:00"
			}`)
		check := func(text string, want policy.Verdict, why policy.Reason) {
			t.Helper()
			q := request(t, text)
			for _, d := range []policy.Decision{p.DecideName(q.Target.Host), p.DecideConnection(q.Target), p.DecideRequest(q)} {
				if d.Verdict != want || d.Reason != why {
					t.Errorf("%s at %v: got %s, %s", text, time.Now(), d.Verdict, d.Reason)
				}
			}
		}
		address := func() policy.Verdict {
			return p.DecideAddress(request(t, "always.test").Target, nil, netip.MustParseAddr("203.0.113.1"), nil).Verdict
		}
		time.Sleep(24*time.Hour - time.Second)
		check("https://date.test/", policy.Allow, policy.ByRule)
		check("https://part.test/", policy.Allow, policy.ByRule)
		check("https://always.test/", policy.Deny, policy.ByRule)
		before := address()
		time.Sleep(time.Second)
		check("https://date.test/", policy.Deny, policy.Expired)
		check("https://part.test/", policy.Deny, policy.Expired)
		check("https://always.test/", policy.Allow, policy.ByRule)
		if d := p.Explain(request(t, "https://both.test/")); !d.Inspect || d.Credentials != nil {
			t.Error("an expired credential's host must be inspected, and get no secret")
		}
		if before != policy.Deny || address() != policy.Allow {
			t.Errorf("the address got %s and then %s", before, address())
		}
	})
}

func TestInjectOnlyAllowsNothing(t *testing.T) {
	p := mustLoad(t, `
		credential "key" {
			hosts       = ["api.test", "other.test", "localhost:7000"]
			paths       = ["/v1/**"]
			secret      = env("K")
			inject_only = true
		}
		allow "read" {
			hosts   = ["api.test"]
			methods = ["GET"]
		}`)
	for text, want := range map[string]struct {
		verdict     policy.Verdict
		credentials int
	}{
		"GET https://api.test/v1/a":   {policy.Allow, 1},
		"GET https://api.test/a":      {policy.Allow, 0},
		"GET http://api.test/v1/a":    {policy.Allow, 0},
		"POST https://api.test/v1/a":  {policy.Deny, 0},
		"GET https://other.test/v1/a": {policy.Deny, 0},
		"other.test:443":              {policy.Deny, 0},
	} {
		if d := p.Explain(request(t, text)); d.Verdict != want.verdict || len(d.Credentials) != want.credentials {
			t.Errorf("%s: got %s with %d credentials", text, d.Verdict, len(d.Credentials))
		}
	}
	if p.DecideName(request(t, "other.test").Target.Host).Verdict != policy.Deny || p.LocalTargets() != nil {
		t.Error("it opens a name or a port")
	}
}
