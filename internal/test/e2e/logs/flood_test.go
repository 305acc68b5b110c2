//go:build linux

package logs

import (
	"fmt"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

func TestFaultAFloodOfRefusalsIsCounted(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Write("flood.py", `import socket, sys
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM); s.connect(("127.0.0.1", 53))
for i in range(int(sys.argv[1])):
    label = sys.argv[2].format(i).encode()
    s.send(b"\0\1\1\0\0\1\0\0\0\0\0\0" + bytes([len(label)]) + label + b"\4test\0\0\1\0\1")
    assert s.recv(512)[3] & 15 == 3`)
	r := w.StartShell("--allow", "docs.test")
	// Each of these counts as a hundred lines, which leaves little of the budget.
	r.Do(`curl -s "http://long.test/$(printf %051000d 0)?[1-99]" >/dev/null`)
	r.Do("python3 flood.py 1901 same; curl -sS https://docs.test/; /run/postern/bin/postern why").Says("hello from docs.test", "same.test (1901 times)")
	w.Eventually("the counts are written during the run", func() bool {
		_, n := e2e.RefusalsIn(w.Events(), audit.NoRule)
		return n == 2000
	})
	r.Do("python3 flood.py 1500 'h{}'").Succeeds()
	r.Wait().Says("3500 blocks in this run")
	if lines, n := e2e.RefusalsIn(w.Events(), audit.NoRule); n != 3500 || lines < 100 || lines > 2000 {
		w.Errorf("%d lines stand for %d refusals", lines, n)
	}
	w.Postern("log", "verify").Succeeds()
	w.Postern("log", "--blocked").Says("\n1901  ", "too many different ones")
	w.Postern("runs").Says(" 3500 ")
	u := startUI(w).enter()
	w.Eventually("the page has the count", func() bool {
		workspace, _ := uiCall[uiWorkspace](u, "workspace", "{}")
		overview, _ := uiCall[struct{ Total struct{ Blocked int } }](u, "overview", fmt.Sprintf(`{"run":%q}`, workspace.Runs[0].ID))
		return overview.Total.Blocked == 3500
	})
	u.stop()
}
