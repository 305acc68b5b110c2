package broker_test

import (
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/broker"
	"github.com/postern/postern/internal/credential/cookies"
	"github.com/postern/postern/policy"
)

type site func(http.ResponseWriter, *http.Request)

func (s site) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	s(recorder, r)
	resp := recorder.Result()
	resp.Request = r
	return resp, nil
}

func TestAnEchoThatIsHeldBackThroughManyRotationsIsScrubbed(t *testing.T) {
	f := newFixture(t, "credential \"dash\" {\nhosts = [\"api.test\"]\ncookies {}\n}\n")
	p, err := policy.Load(policy.Config{Files: []policy.File{{Layer: policy.User, Path: f.dir + "/policy.hcl"}}})
	if err != nil {
		t.Fatal(err)
	}
	env, all, first := []string{"HOME=" + f.dir, "DBUS_SESSION_BUS_ADDRESS=none"}, p.Credentials(), rand.Text()
	jar, _, _ := cookies.Fill(all[0], []cookies.Cookie{{Name: "id", Value: first, Domain: "api.test", Path: "/"}}, time.Now())
	if err := cookies.NewKeeper(all[0], env, nil).Replace(jar); err != nil {
		t.Fatal(err)
	}
	b := broker.New(broker.Config{Policy: p, Environ: env})
	get := func(s site) string {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		r := httptest.NewRequestWithContext(ctx, http.MethodGet, "https://api.test/", nil)
		use, _ := b.Select(r, all, all)
		resp, err := use.Send(r, s)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		return string(body)
	}
	echo := get(func(rw http.ResponseWriter, r *http.Request) {
		for range 50 {
			get(func(rw http.ResponseWriter, _ *http.Request) { rw.Header().Set("Set-Cookie", "id="+rand.Text()) })
		}
		if got := r.Header.Get("Cookie"); got != "id="+first {
			t.Errorf("the site got %q", got)
		}
		_, _ = io.WriteString(rw, r.Header.Get("Cookie"))
	})
	if !strings.HasPrefix(echo, "id=") || strings.Contains(echo, first) {
		t.Errorf("the client got %q", echo)
	}
}
