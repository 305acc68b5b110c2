package policy_test

import (
	"slices"
	"strings"
	"testing"
)

func withSecret(source string) string {
	return "credential \"c\" {\nhosts = [\"a.example.com\"]\nsecret = " + source + "\n}\n"
}

func TestSecretSources(t *testing.T) {
	for source, want := range map[string]string{
		`store(" work/ключ 2 ")`:         `store("work/ключ 2")`,
		`keyring("gh:github.com", "me")`: `keyring("gh:github.com", "me")`,
		`keyring("gh:github.com", "")`:   `keyring("gh:github.com", "")`,
		`vault("/team/kv/app/", "key")`:  `vault("team/kv/app", "key")`,
	} {
		p := mustLoad(t, withSecret(source))
		if got := p.Credentials()[0].Secret.String(); got != want {
			t.Errorf("%s was read as %s", source, got)
		}
		if withheld := p.Settings().Environment.Secret; slices.Contains(withheld, "VAULT_TOKEN") != strings.HasPrefix(source, "vault") {
			t.Errorf("%s withholds %q", source, withheld)
		}
	}
}

func TestMistakenSecretSources(t *testing.T) {
	for source, want := range map[string]string{
		`store()`:                              "needs an argument",
		`store("a", "b")`:                      "takes one argument",
		`store("a=b")`:                         "the name alone",
		`store("-a")`:                          "one line of text",
		`store("a\nb")`:                        "one line of text",
		`stor("a")`:                            `"store"`,
		`keyring("a")`:                         "a service and an account",
		`keyring("", "a")`:                     "needs an argument",
		`vault("secret/app")`:                  "a path and a field",
		`vault("secret/app", " ")`:             "a path and a field",
		`vault("secret", "key")`:               "mount first",
		`vault("secret/../sys/x", "key")`:      "mount first",
		`vault("https://v.example/a", "key")`:  "VAULT_ADDR",
		"store(\"a\")\noptional = true":        "env() secret can be optional",
		"vault(\"a/b\", \"c\")\noptional=true": "env() secret can be optional",
	} {
		if _, err := load(t, withSecret(source)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", source, err, want)
		}
	}
}
