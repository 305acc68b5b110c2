package proxy

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/policy"
)

func TestAPushThatCannotBeShownIsNotAskedAbout(t *testing.T) {
	address, _ := origin(t)
	var asked atomic.Int32
	r := newMemoryProxy(t, fmt.Sprintf(`allow "git" {
		hosts = [%[1]q]
		git {
			repositories = ["app"]
			push         = ["refs/**"]
		}
	}
	ask "all" { hosts = [%[1]q] }`, address), func(c *Config) {
		c.Ask = func(_ context.Context, e audit.Event, _ func() policy.Decision) audit.Event {
			asked.Add(1)
			e.Decision, e.Reason = audit.Allow, audit.Approved
			return e
		}
	})
	for refs, want := range map[int]string{100: "200", 101: "403"} {
		var body strings.Builder
		for i := range refs {
			line := fmt.Sprintf("%040d %040d refs/heads/%d", 0, 1, i)
			fmt.Fprintf(&body, "%04x%s", len(line)+4, line)
		}
		body.WriteString("0000")
		r.wantStatus(r.send(fmt.Sprintf("POST http://%s/app/git-receive-pack HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s", address, body.Len(), &body)), want)
	}
	if r.await(audit.InvalidInput, "too many refs to show"); asked.Load() != 1 {
		t.Errorf("%d questions were asked", asked.Load())
	}
}

func TestARequestLosesItsTrailerIfARuleReadItsBodyOrHeader(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		_, _ = io.Copy(w, in.Body)
		_, _ = io.WriteString(w, in.Trailer.Get("Mcp-Name"))
	}))
	t.Cleanup(server.Close)
	const body = `{"method":"tools/call","params":{"name":"get"}}`
	for block, want := range map[string]string{`mcp { tools = ["get"] }`: body, `match_headers = { Mcp-Name = [] }`: body, "": body + "drop"} {
		r := newMemoryProxy(t, fmt.Sprintf("allow \"a\" {\nhosts = [%q]\n%s\n}", server.Listener.Addr(), block), nil)
		conn := r.send(fmt.Sprintf("POST %s/mcp HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\nTrailer: Mcp-Name\r\n\r\n"+
			"%x\r\n%s\r\n0\r\nMcp-Name: drop\r\n\r\n", server.URL, len(body), body))
		resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			t.Fatal(err)
		}
		got, _ := io.ReadAll(resp.Body)
		if resp.Body.Close(); string(got) != want {
			t.Errorf("with %q the server got %s", block, got)
		}
	}
}
