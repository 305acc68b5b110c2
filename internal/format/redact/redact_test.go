package redact

import (
	"regexp"
	"strings"
	"testing"
)

// marked matches the part of a case that is to be masked.
var marked = regexp.MustCompile(`(?s)«(.*?)»`)

func TestCommand(t *testing.T) {
	// A bar separates arguments.
	for _, c := range []string{
		"curl|-u|me:«hunter 2»|https://a.test/", "curl|-sSu|me:«pw»", "curl|-ume:«pw»", "curl|--user=me:«pw»", "curl|--proxy-user|me:«pw»", "curl|-u|:«pw»",
		"sh|-c|curl -u me:«pw» https://a.test/", `sh|-c|curl -u 'me:«p w»' x`, "http|-a|me:«pw»|a.test",
		"git|clone|https://me:«p@ss»@a.test/repo", "psql|postgres://app:«pw»@db/app", "redis-cli|-u|redis://:«pw»@db",
		"tool|--password|«p w»|next", "tool|--api-key=«a b»", "tool|--client-secret|«x»", "sh|-c|tool --token «x» next", `sh|-c|tool --token "«x y»"`,
		"env|PGPASSWORD=«pw»|psql", "sh|-c|STRIPE_KEY=«x» make", "terraform|-var|db_password=«pw»",
		"curl|https://a.test/?key=«x»&page=2&access_token=«y»", "curl|-H|Authorization: «Bearer x»", "curl|-H|X-Api-Key:«x»", `sh|-c|curl -H "Cookie: «a=b; c=d»" x`,
		`curl|-d|{"user":"me","password":"«p w»"}`, "aws|configure|set|aws_secret_access_key|«x»", "npm|config|set|//r.test/:_authToken|«x»",
		"mysql|-u|root|-p«pw»|db", "docker|login|-u|me|-p|«pw»", "sshpass|-p|«pw»|ssh|-p|22", "redis-cli|-a|«pw»", "openssl|rsa|-passin|«pass:pw»",
		"echo|-----BEGIN PRIVATE KEY-----«\nAAAA\n»-----END PRIVATE KEY-----", "echo|«ghp_" + strings.Repeat("a1", 18) + "»",

		"docker|run|-u|1000:1000|-p|80:80|image", "mkdir|-p|dir", "git|push|-u|origin|main", "tool|--password-file|path", "tool|--token|--verbose",
		"pip|install|-U|https://a.test/x.whl", "ssh|git@a.test", "curl|https://a.test:8443/@scope/pkg", "mysql|-p|db", "sort|--key=2", "claude|-p|fix the token parser", "a||b",
	} {
		args := strings.Split(marked.ReplaceAllString(c, "$1"), "|")
		if got, want := strings.Join(Command(args), "|"), marked.ReplaceAllString(c, Mark); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestTokens(t *testing.T) {
	random := strings.Repeat("Made0Up1", 3)
	for _, c := range []string{
		"/v1/«sk-ant-api03-" + random + "»/usage", "/a/Bearer%20«glpat-" + random + "»", "/«AKIAMADEUPMADEUP0000».json", "/reset/«eyJ" + random + ".e30.c2ln»",
		"/services/T000/B000/«" + random + "»", "/api/webhooks/123/«" + random + "»", "/bot123:«" + random + "»/getMe", "/«hf_" + random + "»/«npm_" + random + "»",

		"/simple/sk-learn-extras-and-more-0.3.tar.gz", "/task-" + random, "/npm_config_user_agent_string", "/blobs/sha256:" + strings.Repeat("ab", 32), "/bot/" + random, "",
	} {
		if got, want := Tokens(marked.ReplaceAllString(c, "$1")), marked.ReplaceAllString(c, Mark); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func FuzzCommandKeepsItsArguments(f *testing.F) {
	f.Add("curl\x00-u\x00me:pw\x00--token\x00x")
	f.Fuzz(func(t *testing.T, line string) {
		if args := strings.Split(line, "\x00"); len(Command(args)) != len(args) {
			t.Errorf("%q became %q", args, Command(args))
		}
	})
}
