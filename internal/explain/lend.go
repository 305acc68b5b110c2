package explain

import (
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/format/payload"
)

// withLendAdvice puts postern lend before another remedy, which may be empty, if what no rule allows
// probably needs one of the user's log-ins. Allowing it alone would not give it that.
func withLendAdvice(e *audit.Event, fix string) string {
	if e.Widens != "" || e.Reason != audit.NoRule {
		return fix // It adds a secret that the sandbox has been given, or the refusal was expected.
	}
	var advice string
	if forge := forgeOf(e); forge != "" {
		advice = "to push and open pull requests, outside the sandbox: postern lend " + forge
	} else if service := serviceOf(e); service != "" {
		advice = "to use your login there, outside the sandbox: postern lend " + service
	}
	if advice == "" || fix == "" {
		return advice + fix
	}
	return advice + "; or, " + fix
}

// LendAdvice returns the advice to lend a log-in, or "" if that would not help.
func LendAdvice(e *audit.Event) string { return withLendAdvice(e, "") }

// forgeOf returns the forge to lend if e could be a push, or gh or glab at work.
func forgeOf(e *audit.Event) string {
	site := strings.TrimPrefix(strings.TrimPrefix(e.Host, "api."), "ssh.")
	forge, _, _ := strings.Cut(site, ".")
	isVendor := site == "github.com" || site == "gitlab.com"
	isPush := slices.Contains(e.Operations, payload.Push) || strings.HasSuffix(e.Path, "/git-receive-pack")
	isAPI := e.Path == "/login/device/code" || strings.HasPrefix(e.Path, "/api/") || site != e.Host
	if !isVendor && isPush {
		return "github, or gitlab"
	} else if !isVendor || !isPush && !isAPI && e.Method != "" {
		return ""
	}
	return forge
}

// serviceOf guesses the database, cluster or cloud to lend. A refused lookup has no port, so the program and the end
// of the host's name count too.
func serviceOf(e *audit.Event) string {
	for _, s := range []struct {
		name             string
		port             uint16
		programs, suffix []string
	}{
		{"postgres", 5432, []string{"psql", "pg_dump", "pgcli"}, []string{".postgres.database.azure.com", ".pooler.supabase.com"}},
		{"mysql", 3306, []string{"mysql", "mariadb", "mysqldump"}, []string{".mysql.database.azure.com"}},
		{"redis", 6379, []string{"redis-cli", "valkey-cli"}, []string{".redis.cache.windows.net", ".redis-cloud.com"}},
		{"kubernetes", 6443, []string{"kubectl"}, []string{".eks.amazonaws.com", ".azmk8s.io"}},
		{"google", 0, nil, []string{"aiplatform.googleapis.com"}},
		{"azure", 0, nil, []string{"management.azure.com"}},
	} {
		if e.Port != 0 && e.Port == s.port || slices.Contains(s.programs, e.Program) ||
			slices.ContainsFunc(s.suffix, func(suffix string) bool { return strings.HasSuffix(e.Host, suffix) }) {
			return s.name
		}
	}
	if strings.HasPrefix(e.Host, "bedrock-runtime.") {
		return "aws"
	}
	return ""
}
