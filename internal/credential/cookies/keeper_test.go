package cookies

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/internal/secret/store"
)

// A home has a store with a sign-in.
type home struct {
	*testing.T
	dir string
}

func newHome(t *testing.T) home {
	h := home{t, t.TempDir()}
	h.logIn("first")
	return h
}

func (h home) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

// keeper returns that of another process.
func (h home) keeper() *Keeper {
	return NewKeeper(credential(h, h.dir, `hosts = ["dash.test"]`), []string{"HOME=" + h.dir, "DBUS_SESSION_BUS_ADDRESS=none"}, nil)
}

func (h home) set(line string) []Cookie { return parsed(visit(h, "https://dash.test/"), line) }

func (h home) logIn(id string) {
	k := h.keeper()
	j, _, err := Fill(k.credential, h.set("id="+id), time.Now())
	h.must(err)
	h.must(k.Replace(j))
}

func (h home) read(k *Keeper) *Jar {
	h.Helper()
	j, err := k.Read()
	h.must(err)
	return j
}

func (h home) want(k *Keeper, want string) {
	h.Helper()
	var got string
	if j, err := k.Read(); err != nil {
		got = err.Error()
	} else {
		got = header(j, visit(h, "https://dash.test/"))
	}
	if got != want {
		h.Errorf("got %q, want %q", got, want)
	}
}

func TestUpdatesAtOnceAreAllKept(t *testing.T) {
	h := newHome(t)
	sent := h.read(h.keeper())
	var wg sync.WaitGroup
	for i := range 8 {
		k := h.keeper()
		wg.Go(func() {
			if _, err := k.Update(sent, h.set(fmt.Sprintf("c%d=1", i))); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if got := h.read(h.keeper()); len(got.Cookies) != 9 {
		t.Errorf("got %+v", got)
	}
}

func TestALateReplyUndoesNoLoginOrLogout(t *testing.T) {
	h := newHome(t)
	k := h.keeper()
	sent := h.read(k)
	h.logIn("second")
	_, err := k.Update(sent, h.set("id=late"))
	h.must(err)
	h.want(k, "id=second")

	sent = h.read(k)
	_, err = k.Update(sent, h.set("id=; Expires=Thu, 01 Jan 1970 00:00:00 GMT"))
	h.must(err)
	h.want(k, "its cookies have expired, or the site has deleted them; run `postern login dash`")
	_, err = h.keeper().Forget()
	h.must(err)
	_, err = k.Update(sent, h.set("id=late"))
	h.must(err)
	h.want(k, "nobody has signed in; run `postern login dash`")
}

func TestARotationOutlastsAStoreThatFails(t *testing.T) {
	h := newHome(t)
	k, locks := h.keeper(), filepath.Join(h.dir, ".local/state/postern/store/locks")
	h.must(os.RemoveAll(locks))
	h.must(os.WriteFile(locks, nil, 0o600))
	if _, err := k.Update(h.read(k), h.set("id=rotated")); err == nil {
		t.Fatal("the store did not fail")
	}
	h.want(k, "id=rotated")
	h.want(h.keeper(), "id=first")
	h.must(os.Remove(locks))
	_, err := k.Update(h.read(k), nil)
	h.must(err)
	h.want(h.keeper(), "id=rotated")
}

func TestStoredFormat(t *testing.T) {
	h := newHome(t)
	s, err := store.Open([]string{"HOME=" + h.dir})
	h.must(err)
	k, v1 := h.keeper(), fixture(t, "v1.json")
	put := func(text string) {
		h.must(s.Put(store.Token, "cookies dash "+filepath.Join(h.dir, "policy.hcl"), []byte(text)))
	}
	put(v1)
	const want = "session=made-up; Path=/app; Domain=dash.test; Expires=Fri, 01 Jan 2100 00:00:00 GMT; Secure; HttpOnly; SameSite=Strict"
	if j := h.read(k); j.Cookies[0].Line() != want || !j.Cookies[0].Later || j.Serial != 3 || j.ID != "MADEUPSIGNIN" {
		t.Errorf("got %+v", j)
	}
	put(v1[:200])
	h.want(k, "its stored cookies are damaged; run `postern login dash`")
	h.must(k.Prepare())
	put(strings.Replace(v1, `"version": 1`, `"version": 2`, 1))
	if h.want(k, errNewer.Error()); k.Prepare() == nil {
		t.Error("a log-in would replace a newer postern's")
	}
}
