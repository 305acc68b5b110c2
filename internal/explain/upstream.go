package explain

import (
	"slices"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/policy"
)

// UpstreamProxy gives d a reason of its own if no rule matches host and host is one
// of the corporate proxies that postern goes through. The usual remedy, an allow
// rule, would let a client tunnel through that proxy and bypass every other rule.
func UpstreamProxy(proxies []string, host policy.Host, d policy.Decision) policy.Decision {
	if d.Reason == policy.NoRule && !d.Capped && slices.Contains(proxies, host.String()) {
		d.Reason, d.Message = policy.Reason(audit.Upstream), "it is the proxy that postern itself goes through; remove the client's own proxy setting"
	}
	return d
}
