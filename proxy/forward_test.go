package proxy_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// Uploads that are answered, refused early and abandoned share the connections of a server that keeps ending them.
func TestMixedUploadsGetTheirOwnRepliesAndLeaveNothingRunning(t *testing.T) {
	for _, versions := range []struct{ client, origin int }{{1, 1}, {1, 2}, {2, 1}, {2, 2}} {
		t.Run(fmt.Sprintf("%+v", versions), func(t *testing.T) {
			var arrived, cancels sync.Map
			origin := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				id := must(strconv.Atoi(r.URL.RawQuery))
				if _, again := arrived.LoadOrStore(id, true); again {
					t.Errorf("request %d arrived twice", id)
				}
				if id%7 == 0 {
					w.Header().Set("Connection", "close") // which is GOAWAY in HTTP/2
				}
				if r.URL.Path == "/refuse" {
					w.WriteHeader(http.StatusRequestEntityTooLarge)
					return
				} else if cancel, ok := cancels.Load(id); ok {
					cancel.(context.CancelFunc)()
				}
				n, _ := io.Copy(io.Discard, r.Body)
				fmt.Fprint(w, id, n)
			}))
			origin.EnableHTTP2 = versions.origin == 2
			origin.StartTLS()
			defer origin.Close()
			f := newFixture(t, fmt.Sprintf("allow \"origin\" {\nhosts = [%q]\ninspect = true\n}", origin.Listener.Addr()), nil)
			f.client.Transport.(*http.Transport).ForceAttemptHTTP2 = versions.client == 2

			send := func(id int) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				path, size := []string{"/", "/", "/refuse", "/leave"}[id%4], id*2000
				want := map[string]string{"/": fmt.Sprint(id, size)}[path]
				r := must(http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprint(origin.URL, path, "?", id), strings.NewReader(strings.Repeat("x", size))))
				if path == "/leave" {
					cancels.Store(id, cancel)
				}
				var got []byte
				resp, err := f.client.Do(r)
				if err == nil {
					got, err = io.ReadAll(resp.Body)
					resp.Body.Close()
				}
				if err != nil && path == "/" || err == nil && path != "/leave" && string(got) != want {
					t.Errorf("request %d for %s: got %q, %v", id, path, got, err)
				}
			}
			var clients sync.WaitGroup
			for client := range 8 {
				clients.Go(func() {
					for i := range 12 {
						send(client*12 + i)
					}
				})
			}
			clients.Wait()

			stacks := make([]byte, 1<<20)
			for end := time.Now().Add(20 * time.Second); ; time.Sleep(10 * time.Millisecond) {
				running := string(stacks[:runtime.Stack(stacks, true)])
				if !strings.Contains(running, "postern/proxy/internal/upstream.(*http1Conn)") && !strings.Contains(running, "(*replay)") && !strings.Contains(running, "(*forwarder)") {
					break
				} else if time.Now().After(end) {
					t.Fatal(running)
				}
			}
		})
	}
}
