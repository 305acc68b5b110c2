package explain

import (
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/format/payload"
)

// withLendAdvice puts postern lend before another remedy, which may be empty, if what no rule allows
// could be a push, or gh or glab at work. Allowing such a request alone would not give it the user's token.
func withLendAdvice(e *audit.Event, fix string) string {
	if e.Widens != "" || e.Reason != audit.NoRule {
		return fix // It adds a secret that the sandbox has been given, or the refusal was expected.
	}
	site := strings.TrimPrefix(strings.TrimPrefix(e.Host, "api."), "ssh.")
	forge, _, _ := strings.Cut(site, ".")
	isVendor := site == "github.com" || site == "gitlab.com"
	isPush := slices.Contains(e.Operations, payload.Push) || strings.HasSuffix(e.Path, "/git-receive-pack")
	isAPI := e.Path == "/login/device/code" || strings.HasPrefix(e.Path, "/api/") || site != e.Host
	if !isVendor && isPush {
		forge = "github, or gitlab"
	} else if !isVendor || !isPush && !isAPI && e.Method != "" {
		return fix
	}
	advice := "to push and open pull requests, outside the sandbox: postern lend " + forge
	if fix == "" {
		return advice
	}
	return advice + "; or, " + fix
}

// LendAdvice returns the advice to lend a forge's log-in, or "" if that would not help.
func LendAdvice(e *audit.Event) string { return withLendAdvice(e, "") }
