package subscribe

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postern/postern/internal/format/bundle"
	"github.com/postern/postern/policy"
)

// newSigner returns a new public key, and a function that signs bundles with its secret key.
func newSigner(t *testing.T) (string, func(name string, serial uint64, text string) []byte) {
	t.Helper()
	secret, public, err := bundle.NewKey("")
	if err != nil {
		t.Fatal(err)
	}
	key, err := bundle.SecretKey(string(secret), nil)
	if err != nil {
		t.Fatal(err)
	}
	return string(public), func(name string, serial uint64, text string) []byte {
		b := bundle.Bundle{Name: name, Serial: serial, Files: map[string][]byte{bundle.PolicyFile: []byte(text)}}
		file, err := b.Sign(key)
		if err != nil {
			t.Fatal(err)
		}
		return file
	}
}

func TestSyncKeepsTheLastGoodCopy(t *testing.T) {
	public, sign := newSigner(t)
	_, signAsStranger := newSigner(t)
	key, err := bundle.PublicKey(public)
	if err != nil {
		t.Fatal(err)
	}
	var served atomic.Pointer[[]byte]
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if file := *served.Load(); file != nil {
			_, _ = w.Write(file)
		} else {
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	slot := For(t.TempDir(), policy.Subscription{Name: "org", URL: server.URL + "/org?key=hunter2", PublicKeys: []string{key}})
	usable := func(c *Copy) error {
		if text, _ := c.Read(bundle.PolicyFile); string(text) == "broken" {
			return errors.New("it has a mistake")
		}
		return nil
	}

	for _, step := range []struct {
		name    string
		file    []byte
		problem string
		changed bool
		serial  uint64 // of the copy that is stored afterwards
	}{
		{"the first", sign("org", 2, "# a"), "", true, 2},
		{"the same", sign("org", 2, "# a"), "", false, 2},
		{"an older one", sign("org", 1, "# a"), "lower than 2", false, 2},
		{"a reused serial", sign("org", 2, "# b"), "serial is still 2", false, 2},
		{"another name", sign("other", 3, "# a"), "another bundle", false, 2},
		{"another key", signAsStranger("org", 3, "# a"), "refused bundle", false, 2},
		{"one that does not load", sign("org", 3, "broken"), "can't load serial 3", false, 2},
		{"none", nil, "answered 404", false, 2},
		{"a newer one", sign("org", 3, "# b"), "", true, 3},
	} {
		served.Store(&step.file)
		_, changed, err := slot.Sync(t.Context(), server.Client(), usable)
		attempt := slot.LastAttempt()
		if changed != step.changed || (err == nil) != (step.problem == "") || !strings.Contains(attempt.Problem, step.problem) {
			t.Errorf("%s: changed is %t, the error is %v, and the attempt is %+v", step.name, changed, err, attempt)
		}
		if strings.Contains(attempt.Problem, "hunter2") {
			t.Errorf("%s: the problem quotes the URL's query: %s", step.name, attempt.Problem)
		}
		if c, err := slot.Current(); err != nil || c.Serial != step.serial {
			t.Fatalf("%s: the stored copy is %v (%v), want serial %d", step.name, c, err, step.serial)
		}
	}

	if err := os.WriteFile(slot.own(), signAsStranger("org", 4, "# c"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := slot.Current(); err == nil {
		t.Error("a stored copy was used without its signature being verified")
	}
}

func TestOnlyTheFirstClaimIsDue(t *testing.T) {
	slot := For(t.TempDir(), policy.Subscription{Name: "org", Refresh: time.Hour})
	for i, want := range []bool{true, false} {
		if due, err := slot.Claim(); err != nil || due != want {
			t.Errorf("claim %d: got %t, %v; want %t", i+1, due, err, want)
		}
	}
}
