package session

import (
	"fmt"
	"io"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/dnsfilter"
	"github.com/postern/postern/internal/agent/hook"
	"github.com/postern/postern/internal/agent/toolgate"
	"github.com/postern/postern/internal/session/control"
	"github.com/postern/postern/internal/session/sandboxapi"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy"
)

// NewBroker returns a credential broker for a policy: the session's own, or that of a gateway's client.
func (s *Session) NewBroker(client string, p *policy.Policy, record func(audit.Event) (uint64, error)) *broker.Broker {
	return broker.New(broker.Config{
		Policy: p, Record: record, Environ: s.Places.Environ, Workspace: s.Project.Root,
		Tokens: s.brokerConfig.Tokens, Seed: s.brokerConfig.Seed, ShareLogins: s.brokerConfig.ShareLogins, Logger: s.loggerFor(client, "broker"),
	})
}

// NewProxy returns a proxy and its DNS filter. Every proxy of postern's is wired here.
// The caller sets c's Policy, Record, Broker and API handler, and may set Program,
// Authority and Reserved. client is the name of a gateway's client for the debug output,
// or empty. The caller closes the proxy.
func (s *Session) NewProxy(client string, c proxy.Config) (*proxy.Proxy, *dnsfilter.Filter, error) {
	c.Environ, c.Ask, c.Logger = s.Places.Environ, s.Questions.Ask, s.loggerFor(client, "proxy")
	c.Names = &dnsfilter.Filter{Policy: c.Policy, Record: c.Record, Program: c.Program, UpstreamProxies: s.upstreamHosts, Logger: s.loggerFor(client, "dns")}
	// No client may dial the page that answers questions.
	callers, pages := c.Reserved, control.In(s.Project.StateDir).Reserved
	c.Reserved = func(port uint16) bool { return callers != nil && callers(port) || pages(port) }
	c.Exposed = control.In(s.Project.StateDir).Exposed
	p, err := proxy.New(c)
	return p, c.Names, err
}

func (s *Session) loggerFor(client, part string) hclog.Logger {
	if client == "" {
		return s.Logger.Named(part)
	}
	return s.Logger.Named(part).With("client", client)
}

// Why writes the answer to postern why: the blocks so far, and the open questions.
func (s *Session) Why(w io.Writer) {
	s.notices.live.WriteWhy(w)
	for _, q := range s.Questions.Questions() {
		fmt.Fprintln(w, s.waitingNotice(q))
	}
}

// News writes the blocks that the agent's model has not yet heard of.
func (s *Session) News(w io.Writer) { s.notices.live.WriteNews(w) }

// Judge decides on a tool call from an agent's hook, by the policy in force. It fills in
// gate's policy and project, and logs every decision except a plain allow.
func (s *Session) Judge(gate toolgate.Gate, call hook.Call) (sandboxapi.HookResult, error) {
	gate.Policy, gate.Project, gate.Sandboxed = s.Current(), s.Project, true
	answer, e := gate.Judge(call)
	result := sandboxapi.HookResult{Answer: answer}
	result.Loaded = slices.ContainsFunc(gate.Policy.Documents(), func(doc policy.Document) bool { return doc.Path == call.Policy })
	// The proxy logs a fetch that goes ahead.
	if e.Decision == audit.Allow || e.Kind == audit.HTTP && !e.Blocked() {
		return result, nil
	}
	if err := s.Require(e); err != nil {
		return sandboxapi.HookResult{}, err
	}
	return result, nil
}
