package oauth

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/secret/store"
)

func (b *bench) unavailable() {
	b.answerWith(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Retry-After", "300")
		b.json(http.StatusServiceUnavailable, "{}")(w, r)
	})
}

func TestRefreshComesAheadOfExpiry(t *testing.T) {
	b := newBench(t)
	b.loggedIn(time.Hour)
	b.gets(b.keeper(codeBlock), "access-2")
	b.gets(b.keeper(codeBlock), "access-2")
	if sent, r := b.requests(2).Get("refresh_token"), b.stored(codeBlock); sent != "refresh-1" || r.RefreshToken != "refresh-2" || r.Expires.Sub(r.RenewAt) != maxLead {
		t.Errorf("sent %s and stored %+v", sent, r)
	}
}

func TestAFailureErasesNothingAndIsWaitedOut(t *testing.T) {
	b := newBench(t)
	b.loggedIn(time.Hour)
	b.unavailable()
	for range 20 {
		b.gets(b.keeper(codeBlock), "access-1")
	}
	b.edit(codeBlock, func(r *record) { r.Expires = now() })
	for range 20 {
		b.fails(b.keeper(codeBlock), "answered 503")
	}
	b.requests(2)

	// A server that doesn't rotate sends no refresh token.
	b.answerWith(b.json(http.StatusOK, `{"access_token":"later"}`))
	b.edit(codeBlock, func(r *record) { r.RetryAt = now() })
	b.gets(b.keeper(codeBlock), "later")
	if r := b.stored(codeBlock); b.requests(3).Get("refresh_token") != "refresh-1" || r.RefreshToken != "refresh-1" || r.Failures != 0 {
		t.Errorf("stored %+v", r)
	}
}

func TestAFailedGrantIsWaitedOutUntilItsSecretChanges(t *testing.T) {
	b := newBench(t)
	b.unavailable()
	for range 20 {
		b.fails(b.keeper(machineBlock), "answered 503")
	}
	b.answerWith(nil)
	b.env = append(b.env, "SECRET=another")
	b.gets(b.keeper(machineBlock), "access-2")
	if r := b.stored(machineBlock); r.RefreshToken != "" {
		t.Errorf("stored %+v", r)
	}
}

func TestARunWithAWrongSecretErasesNoToken(t *testing.T) {
	b := newBench(t)
	b.gets(b.keeper(machineBlock), "access-1")
	b.unavailable()
	b.env = append(b.env, "SECRET=wrong")
	k := b.keeper(machineBlock)
	b.fails(k, "answered 503")
	b.fails(k, "answered 503")
	if b.requests(2); b.stored(machineBlock).AccessToken != "access-1" {
		t.Error("the token is gone")
	}
}

func TestACommandThatNeverGivesTheSameEndsNoPause(t *testing.T) {
	b := newBench(t)
	b.env = append(b.env, "PATH=/usr/bin:/bin")
	b.answerWith(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Retry-After", "300")
		b.json(http.StatusBadRequest, `{"error":"invalid_scope"}`)(w, r)
	})
	const block = `grant = "token_exchange"; token_url = "URL/token"; subject_token = command("cat", "/proc/sys/kernel/random/uuid")`
	k := b.keeper(block)
	for range 5 {
		b.fails(k, "invalid_scope")
	}
	refused := b.requests(1).Get("subject_token")

	// After the pause the command is asked again, and the pauses go on growing.
	k.latest.RetryAt = now()
	b.fails(k, "invalid_scope")
	if b.requests(2).Get("subject_token") == refused || k.latest.Failures != 2 {
		t.Errorf("sent %v, and counted %d failures", b.forms, k.latest.Failures)
	}
}

func TestANegativeLifeIsNoExpiry(t *testing.T) {
	b := newBench(t)
	b.answerWith(b.json(http.StatusOK, `{"access_token":"lasting","expires_in":-3600}`))
	k := b.keeper(machineBlock)
	b.gets(k, "lasting")
	b.gets(k, "lasting")
	b.requests(1)
}

func TestPausesGrow(t *testing.T) {
	var r record
	for _, seconds := range []int{1, 2, 4, 8, 16, 32, 60, 60} {
		before, want := now(), time.Duration(seconds)*time.Second
		if r.fail(errBusy); r.RetryAt.Before(before.Add(want)) || r.RetryAt.After(now().Add(want)) {
			t.Errorf("failure %d pauses until %v", r.Failures, r.RetryAt)
		}
	}
}

func TestADeadLoginGivesTheFixAndANewOneTakesEffect(t *testing.T) {
	b := newBench(t)
	b.loggedIn(0)
	b.answerWith(b.json(http.StatusOK, `{"ok":false,"error":"made-up_refresh_token"}`))
	k := b.keeper(codeBlock)
	b.fails(k, "run `postern login crm`")
	if b.stored(codeBlock).RefreshToken != "refresh-1" {
		t.Error("the refresh token is gone")
	}
	b.answerWith(nil)
	_, err := b.login(codeBlock, "code=c")
	b.must(err)
	b.gets(k, "access-3")
}

func TestALogoutThatRevokesNothingReachesARun(t *testing.T) {
	b := newBench(t)
	b.loggedIn(0)
	k := b.keeper(codeBlock)
	b.gets(k, "access-2")
	out, err := b.client(codeBlock).Logout(t.Context())
	b.must(err)
	b.wantError(out.NotRevoked, ErrNoRevocation.Error())
	b.eventually(func() bool { _, err := k.Get(t.Context()); return err != nil })
	b.fails(k, "nobody has logged in")
}

func TestRejectedTokens(t *testing.T) {
	b := newBench(t)
	first, second := b.keeper(machineBlock), b.keeper(machineBlock)
	b.gets(first, "access-1")
	b.gets(second, "access-1")
	for _, k := range []*Keeper{first, second} {
		k.Drop(secret.NewValue("long-replaced"))
		k.Drop(secret.NewValue("access-1"))
		b.gets(k, "access-2")
	}
	// A path that always answers 401 causes no more.
	first.droppedAt = time.Now().Add(time.Hour)
	first.Drop(secret.NewValue("access-2"))
	b.gets(first, "access-2")
	b.requests(2)
}

func TestARejectedTokenIsNotUsedWhileItsSuccessorIsSaved(t *testing.T) {
	b := newBench(t)
	b.loggedIn(0)
	k := b.keeper(codeBlock)
	b.gets(k, "access-2")
	k.Drop(secret.NewValue("access-2"))
	impatient, leave := context.WithCancel(t.Context())
	leave()
	k.recordToken = func(audit.Reason, string) {
		if value, err := k.Get(impatient); err == nil {
			t.Errorf("another request got %s", value.Reveal())
		}
	}
	b.gets(k, "access-3")
}

func TestRequestsShareAFailureThatTookLong(t *testing.T) {
	b := newBench(t)
	b.loggedIn(0)
	b.edit(codeBlock, func(r *record) { r.Expires = time.Unix(1, 0) }) // before the made-up clock starts
	held, err := b.slot(codeBlock).lock(t.Context(), lockWait)
	b.must(err)
	defer held.Unlock()
	k := b.keeper(codeBlock)
	synctest.Test(t, func(t *testing.T) {
		// The first to come leaves early, which is no failure of the others.
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		var requests sync.WaitGroup
		requests.Go(func() { _, _ = k.Get(impatient) })
		synctest.Wait()
		for range 5 {
			requests.Go(func() {
				_, err := k.Get(t.Context())
				b.wantError(err, errBusy.Error())
			})
		}
		if requests.Wait(); time.Since(start) != time.Second+lockWait {
			t.Errorf("the last request waited for %v", time.Since(start))
		}
	})
}

func TestATokenWithNoExpiryAndNoRefreshToken(t *testing.T) {
	b := newBench(t)
	b.answerWith(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/x-www-form-urlencoded")
		fmt.Fprint(w, "access_token=lasting&scope=a,b")
	})
	block := codeBlock + `; scopes = ["b", "a"]`
	_, err := b.login(block, "code=c")
	b.must(err)
	b.edit(block, func(r *record) { r.RenewAt = now().AddDate(-1, 0, 0) })
	k := b.keeper(block)
	b.gets(k, "lasting")
	k.Drop(secret.NewValue("lasting"))
	k.droppedAt = time.Now().Add(time.Hour)
	b.fails(k, "its log-in has ended; run `postern login crm`")
	k.droppedAt = time.Now().Add(-dropPause)
	b.gets(k, "lasting")
	if b.requests(1); b.notes != nil {
		t.Errorf("noted %q", b.notes)
	}
}

func TestAClientThatLeavesAbortsNothing(t *testing.T) {
	for name, block := range map[string]string{"refresh": codeBlock, "grant": machineBlock} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.loggedIn(0)
			ctx, leave := context.WithCancel(t.Context())
			b.answerWith(func(w http.ResponseWriter, r *http.Request) {
				leave()
				time.Sleep(100 * time.Millisecond) // for an abort to show, if there is one
				b.json(http.StatusOK, `{"access_token":"kept"}`)(w, r)
			})
			k := b.keeper(block)
			_, _ = k.Get(ctx)
			b.gets(k, "kept")
			b.requests(2)
		})
	}
}

// breakStore makes writes fail, for root too, and leaves reads and the entries' locks alone.
func (b *bench) breakStore() (mend func()) {
	path := filepath.Join(b.home, ".local/state/postern/store/locks/write")
	b.must(os.RemoveAll(path))
	b.must(os.MkdirAll(path, 0o700))
	return func() { b.must(os.Remove(path)) }
}

func TestARotatedTokenIsOnDiskBeforeItIsUsed(t *testing.T) {
	b := newBench(t)
	b.loggedIn(0)
	k := b.keeper(codeBlock)
	mend := b.breakStore()
	b.fails(k, "can't write to the secret store")
	b.requests(1)
	mend()

	broken := make(chan func(), 1)
	b.answerWith(func(w http.ResponseWriter, r *http.Request) {
		broken <- b.breakStore()
		b.json(http.StatusOK, `{"access_token":"new","refresh_token":"rotated"}`)(w, r)
	})
	b.fails(k, "can't write to the secret store")
	b.fails(k, "can't write to the secret store")
	_, err := b.slot(codeBlock).lock(t.Context(), briefWait)
	b.wantError(err, errBusy.Error())
	(<-broken)()
	b.gets(b.keeper(codeBlock), "new")
	b.eventually(func() bool { _, err := k.Get(t.Context()); return err == nil })
	if b.requests(2); b.stored(codeBlock).RefreshToken != "rotated" {
		t.Error("the rotated token is lost")
	}
}

func TestARotatedTokenIsKeptThoughItsAccessTokenIsUnfit(t *testing.T) {
	b := newBench(t)
	b.loggedIn(0)
	b.answerWith(b.json(http.StatusOK, `{"access_token":"made-up\r\nX: y","refresh_token":"rotated"}`))
	if b.fails(b.keeper(codeBlock), "can't go in a request"); b.stored(codeBlock).RefreshToken != "rotated" {
		t.Error("the rotated token is lost")
	}
}

func TestAValidTokenDoesNotWaitForAnotherProcess(t *testing.T) {
	b := newBench(t)
	b.loggedIn(time.Hour)
	held, err := b.slot(codeBlock).lock(t.Context(), lockWait)
	b.must(err)
	defer held.Unlock()
	b.gets(b.keeper(codeBlock), "access-1")
	b.requests(1)
}

func TestAGrantWorksWithNoStore(t *testing.T) {
	b := newBench(t)
	b.gets(b.keeper(machineBlock), "access-1")
	b.edit(machineBlock, func(r *record) { r.RenewAt = now() })
	b.breakStore()
	k := b.keeper(machineBlock)
	for range 3 {
		b.gets(k, "access-2")
		k.checked = time.Time{}
	}
	// The stale record doesn't undo a pause either.
	b.unavailable()
	k.latest.RenewAt = now()
	for range 3 {
		b.gets(k, "access-2")
		k.checked = time.Time{}
	}
	b.requests(3)
	if !strings.Contains(fmt.Sprint(b.notes), "kept in memory only") {
		t.Errorf("noted %q", b.notes)
	}
}

func TestErrorsHoldNoWordsOfTheServer(t *testing.T) {
	for want, answer := range map[string]string{
		"answered 400 (invalid_scope)":               "HTTP/1.1 400 made-up\r\n\r\n" + `{"error":"invalid_scope","error_description":"made-up"}`,
		"answered 400 (with no standard error code)": "HTTP/1.1 400 made-up\r\n\r\n" + `{"error":"made-up"}`,
		"not what OAuth prescribes":                  "HTTP/1.1 200 OK\r\n\r\n" + `{"access_token":"a","expires_in":"made-up"}`,
		"broke off":                                  "made-up\r\n\r\n",
		"a redirect, which postern doesn't follow":   "HTTP/1.1 307 made-up\r\nLocation: /token?made-up\r\n\r\n",
	} {
		t.Run(want, func(t *testing.T) {
			b := newBench(t)
			b.answerWith(func(w http.ResponseWriter, _ *http.Request) {
				conn, _, _ := http.NewResponseController(w).Hijack()
				fmt.Fprint(conn, answer)
				conn.Close()
			})
			b.fails(b.keeper(machineBlock), want)
			b.requests(1)
		})
	}
}

func TestStoredFormat(t *testing.T) {
	b := newBench(t)
	const block = `grant = "authorization_code"; issuer = "https://auth.example.com"; scopes = ["read"]; params = { a = "b" }`
	fixture, err := os.ReadFile("testdata/v1.json")
	b.must(err)
	s, err := store.Open(b.env)
	b.must(err)
	put := func(text string) {
		b.must(s.Put(store.Token, "oauth-login crm "+b.home+"/policy.hcl", []byte(strings.ReplaceAll(text, "URL", b.url))))
	}
	put(string(fixture))
	b.gets(b.keeper(block), "access-1")
	if got, want := b.requests(1).Encode(), "client_id=registered&client_secret=registered-secret&grant_type=refresh_token&refresh_token=stored-refresh&resource=urn%3Aapi"; got != want {
		t.Errorf("sent %s", got)
	}
	if !strings.Contains(fmt.Sprint(b.notes), "too-broad") || b.stored(block).ClientBinding != b.client(block).newRecord(secrets{}).ClientBinding {
		t.Errorf("noted %q, and stored %+v", b.notes, b.stored(block))
	}

	put(`{"version":2,"binding":["made-up"]}`)
	b.fails(b.keeper(block), "a newer postern")
	_, err = b.login(block, "")
	b.wantError(err, "a newer postern")
	_, err = b.client(block).Logout(t.Context())
	b.wantError(err, "a newer postern")

	put("made-up")
	b.fails(b.keeper(block), "damaged; run `postern login crm`")
	out, err := b.client(block).Logout(t.Context())
	b.must(err)
	b.wantError(out.NotRevoked, "damaged")
	b.fails(b.keeper(block), "nobody has logged in")
}

func TestAStoreFileThatCantBeOpened(t *testing.T) {
	b := newBench(t)
	b.loggedIn(0)
	files, err := filepath.Glob(filepath.Join(b.home, ".local/state/postern/store/token/*"))
	b.must(err)

	b.must(os.WriteFile(files[0], []byte("postern-store 2\n"), 0o600))
	_, err = b.client(codeBlock).Logout(t.Context())
	b.wantError(err, "newer")
	_, err = b.login(codeBlock, "code=c")
	b.wantError(err, "newer")
	b.requests(1)

	b.must(os.WriteFile(files[0], []byte("made-up"), 0o600))
	b.fails(b.keeper(codeBlock), "run `postern login crm`")
	b.loggedIn(0)
}
