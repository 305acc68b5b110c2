//go:build linux

package network

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestATunnelEndsWithItsClient(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	// The server ignores the end of the client's data.
	ended := make(chan struct{}, 1)
	w.ServeTCP(":7000", func(c net.Conn) { _, _ = io.Copy(io.Discard, c); ended <- struct{}{}; <-t.Context().Done() })
	log := w.Path("~/run.jsonl")
	p := w.Start(w.Sandboxed(e2e.Python(doors[2]+"dial(7000).close()")+"; read _", "--allow", "docs.test:7000", "--log", log))
	e2e.Receive(w, ended)
	w.Eventually("the tunnel is closed", func() bool { return strings.Contains(w.Read(log), `"kind":"result"`) })
	p.Wait()
}
