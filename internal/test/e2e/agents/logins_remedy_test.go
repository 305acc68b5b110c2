//go:build linux

package agents

import (
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestThePrintedRemedyWidensACapturedLogIn(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	withLogIn(w)
	w.Policy(strings.Replace(loginPolicy, "  capture {", "paths = [\"/token\", \"/revoke\"]\ncapture {", 1))
	w.PrintedRemedy(w.Inside(logIn + "use").Says("--credential app"))
	w.Inside(loginShell + "use").Says("welcome, [Bearer sk-ant-oat01-").Omits(realPart)
}
