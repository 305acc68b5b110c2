package approval

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

const (
	maxPlanHosts = 20
	maxPurpose   = 500
)

// Request asks the user for access to several hosts in one question, and returns nil once they are allowed.
// The hosts and the purpose come from the sandbox.
func (q *Queue) Request(ctx context.Context, hosts []string, purpose string) error {
	switch purpose = strings.Join(strings.Fields(purpose), " "); {
	case len(hosts) == 0 || len(hosts) > maxPlanHosts:
		return fmt.Errorf("a request names 1 to %d hosts", maxPlanHosts)
	case purpose == "" || len(purpose) > maxPurpose:
		return fmt.Errorf("a request needs a reason, of at most %d bytes", maxPurpose)
	}
	for {
		p, err := q.plan(hosts)
		if p == nil {
			return err
		}
		p.Purpose = purpose
		p.key = fmt.Sprintf("%q %q", p.Hosts, p.Purpose)
		p.stillNeeded = func() bool {
			now, _ := q.plan(hosts)
			return now != nil
		}
		e := q.wait(ctx, p, audit.Event{Kind: audit.Approval, Decision: audit.Ask, Hosts: p.Hosts, Message: purpose})
		if e.Decision == audit.Allow {
			return nil
		}
		if e.Decision == audit.Deny {
			return errors.New(e.Message)
		}
	}
}

// plan returns the question for those hosts that need one, or nil if none does.
func (q *Queue) plan(hosts []string) (*pending, error) {
	pol := q.Policy()
	p := &pending{Question: Question{Kind: Plan, Message: "the sandbox asks for it"}, grant: &draft.Rule{}}
	for _, text := range hosts {
		entry, t, err := readPlanHost(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", textfile.Printable(fmt.Sprintf("%.100s", text)), err)
		}
		d := pol.DecideConnection(t)
		switch {
		case d.Capped:
			return nil, fmt.Errorf("%s: %s", entry, textfile.Printable(d.Message))
		case d.Verdict == policy.Deny && d.Reason == policy.ByRule:
			return nil, fmt.Errorf("%s: %s (%s), and no approval lifts that", entry, textfile.Printable(d.Message), d.Rule.Position())
		case allowsAll(pol, t, d):
			continue
		}
		p.Hosts = append(p.Hosts, entry)
		for _, r := range d.Asks {
			p.grant.Approves = append(p.grant.Approves, r.ID())
		}
		for _, c := range pol.CredentialsAt(t) {
			if !c.Keyless {
				p.Credentials = append(p.Credentials, c.Name)
			}
		}
	}
	if p.Hosts == nil {
		return nil, nil
	}
	for _, list := range []*[]string{&p.Hosts, &p.grant.Approves, &p.Credentials} {
		*list = slices.Compact(slices.Sorted(slices.Values(*list)))
	}
	p.grant.Hosts = p.Hosts
	if _, err := p.grant.Alone(); err != nil {
		return nil, err
	}
	return p, nil
}

// allowsAll reports whether a rule for all of t would add nothing.
func allowsAll(pol *policy.Policy, t policy.Target, d policy.Decision) bool {
	// Only a grant with no methods or paths allows a request that nobody would make.
	odd := policy.Request{Target: t, TLS: t.Port != 80, Method: "PLAN", Path: "/\x00"}
	passes := func(d policy.Decision) bool { return d.Verdict == policy.Allow || d.Verdict == policy.Monitor }
	return passes(d) && (!d.Inspect || passes(pol.DecideRequest(odd)))
}

// readPlanHost accepts only a single host, so that the user approves nothing wider than what is shown.
func readPlanHost(text string) (entry string, t policy.Target, err error) {
	if strings.HasPrefix(text, ".") || strings.Contains(text, "*") {
		return "", t, errors.New("name each host; only the user can allow a wildcard")
	}
	q, err := policy.ParseRequest(text)
	if err != nil {
		return "", t, err
	}
	t = q.Target
	r, ok := draft.For(&audit.Event{Host: t.Host.String(), Port: t.Port})
	if draft.NeedsBucket(&audit.Event{Host: t.Host.String()}) {
		return "", t, errors.New("anyone can have a bucket there; make the request itself, and its refusal names a rule for just that")
	} else if !ok {
		return "", t, errors.New("it is not a host")
	}
	if explain.OnlyUserAllows(t.Host.Addr()) {
		return "", t, errors.New("only the user can allow a link-local or cloud metadata address")
	}
	return r.Hosts[0], t, nil
}
