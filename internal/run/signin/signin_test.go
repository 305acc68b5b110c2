//go:build linux

package signin

import (
	"context"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/agent/settings"
)

func TestScriptPassesOnOnlySignIns(t *testing.T) {
	home := t.TempDir()
	b, err := NewBrowser(&settings.Home{Dir: home, Store: home}, "run1")
	if err != nil {
		t.Fatal(err)
	}
	events := make(chan audit.Event, maxSignIns)
	ctx, cancel := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() {
		b.Serve(ctx, Config{Record: func(e audit.Event) (uint64, error) { events <- e; return 1, nil }})
	})
	env := map[string]string{}
	b.SetVariables(env)
	open := func(url string) error {
		cmd := exec.Command(env["BROWSER"], url)
		cmd.Env = []string{"POSTERN_RUN=run1"}
		return cmd.Run()
	}

	// No credential allows a callback, so each URL that arrives is refused and no port is opened.
	const signIn = "https://login.test/?state=s&redirect_uri=http://localhost:1455/done"
	for _, c := range []struct{ url, refusal string }{
		{"https://docs.test/", ""},
		{signIn, "no capture block"},
		{"https://login.test/?redirect_uri=http://localhost:1455/done", "one state"},
		{"https://login.test/?state=s&redirect_uri=http://localhost.other.test:1455/", "not a port of localhost"},
		{signIn + "&x=$(id)", "not a plain URL"},
	} {
		if err := open(c.url); (err != nil) != (c.refusal == "") {
			t.Errorf("%s: the script returned %v", c.url, err)
		} else if err == nil {
			if e := <-events; !e.Blocked() || !strings.Contains(e.Message, c.refusal) {
				t.Errorf("%s: got %q, want a refusal with %q", c.url, e.Message, c.refusal)
			}
		}
	}
	cancel()
	if serving.Wait(); open(signIn) == nil {
		t.Error("the script still succeeds after the run")
	}
}
