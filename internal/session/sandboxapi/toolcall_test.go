package sandboxapi

import (
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/postern/postern/internal/agent/hook"
)

func post(d Handler, body string) int {
	w := httptest.NewRecorder()
	d.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/hook", strings.NewReader(body)))
	return w.Code
}

func TestOversizedCallsAreNotJudged(t *testing.T) {
	d := Handler{Judge: func(hook.Call) (HookResult, error) { return HookResult{}, nil }}
	for _, c := range []struct {
		start, item, end string
		limit            int
	}{
		{`{"read": [`, `{},`, `{}]}`, maxNames},
		{`{"urls": [`, `"a",`, `"a"]}`, maxNames},
		{`{"write": [{"aliases": [`, `"a",`, `"a"]}]}`, maxNames},
		{`{"read": [{"real": "`, `a`, `"}]}`, maxPath},
		{`{"command": "`, `a`, `"}`, maxCall},
	} {
		for n, want := range map[int]int{c.limit / 2: http.StatusOK, c.limit * 2: http.StatusBadRequest} {
			if got := post(d, c.start+strings.Repeat(c.item, n)+c.end); got != want {
				t.Errorf("%s with %d of %s: got %d, want %d", c.start, n, c.item, got, want)
			}
		}
	}
}

func TestCallsAreJudgedOneAtATime(t *testing.T) {
	var busy atomic.Int32
	d := Handler{Judge: func(hook.Call) (HookResult, error) {
		defer busy.Add(-1)
		if busy.Add(1) > 1 {
			t.Error("two calls are judged at once")
		}
		runtime.Gosched()
		return HookResult{}, nil
	}}
	var all sync.WaitGroup
	for range 50 {
		all.Go(func() {
			if code := post(d, `{"command": "ls"}`); code != http.StatusOK {
				t.Errorf("got %d", code)
			}
		})
	}
	all.Wait()
}
