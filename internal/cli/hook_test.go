package cli

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/postern/postern/internal/agent/hook"
)

func TestHookRefusesWhenItsInputStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, agent := io.Pipe()
		defer agent.Close()
		var out strings.Builder
		cmd := hookCommand()
		cmd.SetIn(in)
		cmd.SetOut(&out)
		refusal, _ := errors.AsType[exit](cmd.RunE(cmd, []string{"claude-code"}))
		if reply := out.String(); refusal.status != hook.Refused || !strings.Contains(reply, `"deny"`) || !strings.Contains(reply, "took more than") {
			t.Errorf("got %+v and %s", refusal, reply)
		}
	})
}
