package lend

import (
	"slices"

	"github.com/postern/postern/policy"
)

func redis() *DatabaseKind {
	return &DatabaseKind{
		Protocol: policy.Redis, Title: "Redis",
		Places:      "REDIS_URL, VALKEY_URL, the workspace's .env and REDISCLI_AUTH",
		passwordEnv: "REDISCLI_AUTH", urlEnvs: []string{"REDIS_URL", "VALKEY_URL"}, find: findRedis,
		notes: func(_ *databaseLogin, databases []string) []string {
			if databases == nil {
				return nil
			}
			return []string{"Scripts and FLUSHALL are refused, because they can reach any database."}
		},
	}
}

// findRedis finds a URL, or else redis-cli's password. The number in a URL only says where a client starts, so it does
// not become a limit, which would rule out the scripts that queues and locks are built on.
func findRedis(k *DatabaseKind, q *DatabaseRequest) (*databaseLogin, error) {
	l := k.findURL(q)
	// A sandbox may have written .env, so a host from there never gets a password from elsewhere.
	if q.variable("REDISCLI_AUTH") != "" && (l == nil || l.source == nil) {
		if l == nil || !slices.Contains(k.urlEnvs, l.where) {
			l = &databaseLogin{where: "redis-cli's defaults and the command line"}
		}
		l.source = &policy.SecretSource{Env: "REDISCLI_AUTH"}
	}
	if l != nil {
		l.database = ""
	}
	return l, nil
}
