package broker_test

import (
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

// newPluginFixture has a plugin whose token is the number of times that it has run. ending follows the token in its reply.
func newPluginFixture(t *testing.T, ending string) *fixture {
	f := newFixture(t, credential("k", "exec_plugin {\ncommand = command(\"sh\", \"plugin\")\nenv = { PREFIX = \"made-up-\" }\n}"))
	f.write("plugin", `echo >> runs; echo '{"kind": "ExecCredential", "status": {"token": "'$PREFIX$(grep -c '' runs)'"`+ending+`}}'`)
	return f
}

func TestAPluginRunsWhenItsTokenIsNoGood(t *testing.T) {
	ends := func(d time.Duration) string {
		return `, "expirationTimestamp": "` + time.Now().Add(d).Format(time.RFC3339) + `"`
	}
	for ending, want := range map[string]string{"": "made-up-1", ends(time.Hour): "made-up-1", ends(-time.Second): "made-up-2"} {
		f := newPluginFixture(t, ending)
		if first, second := f.sent(), f.sent(); first != "made-up-1" || second != want {
			t.Errorf("with %q: sent %s and then %s, want %s", ending, first, second, want)
		}
	}
	f := newPluginFixture(t, "")
	status, err := f.send(get(t.Context(), "/"), func(r *http.Request) int {
		if r.Header.Get("Authorization") == "Bearer made-up-1" {
			return http.StatusUnauthorized
		}
		return http.StatusOK
	})
	if status != http.StatusOK || f.sent() != "made-up-2" {
		t.Errorf("after a rejection: got %d, %v", status, err)
	}
	if got := newPluginFixture(t, "broken").sent(); !strings.HasSuffix(got, "the command sh did not print an ExecCredential in JSON") {
		t.Errorf("a broken plugin gives %q", got)
	}
}

func TestAPluginsSettingsCanBeSecrets(t *testing.T) {
	f := newFixture(t, credential("k", "exec_plugin {\ncommand = command(\"sh\", \"plugin\")\nargs = [file(\"word\"), 2]\nenv = { A = env(\"K\") }\n}"))
	f.write("plugin", `echo '{"kind": "ExecCredential", "status": {"token": "'$1,$2,$A'"}}'`)
	if got := f.sent(); !strings.Contains(got, "no such file") {
		t.Errorf("without its argument: got %q", got)
	}
	f = newFixture(t, strings.ReplaceAll(f.text, `"plugin"`, strconv.Quote(filepath.Join(f.dir, "plugin"))))
	f.write("word", "production-cluster\n")
	if got, want := f.sent(), "production-cluster,2,"+key; got != want {
		t.Errorf("sent %q, want %q", got, want)
	}
}
