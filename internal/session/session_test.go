package session

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/hashicorp/go-hclog"
)

func TestCloseRunsEveryStepNewestFirst(t *testing.T) {
	for _, c := range []struct {
		stepErr error
		want    int
	}{{nil, 3}, {errors.New("step failed"), Failed}} {
		s := New(Options{Logger: hclog.NewNullLogger()})
		var order []string
		statusInLog := 0
		s.Defer("log", func() { order, statusInLog = append(order, "log"), s.status })
		s.DeferErr("guard", func() error { order = append(order, "guard"); return c.stepErr })
		s.Go("server", func(ctx context.Context) { <-ctx.Done(); order = append(order, "server") })

		commandErr := errors.New("command failed")
		status, err := s.Close(3, commandErr)
		if !slices.Equal(order, []string{"server", "guard", "log"}) || status != c.want || statusInLog != c.want {
			t.Errorf("ran %q, with status %d and %d in the log; want %d", order, status, statusInLog, c.want)
		}
		if !errors.Is(err, commandErr) || c.stepErr != nil && !errors.Is(err, c.stepErr) {
			t.Errorf("an error was lost: %v", err)
		}
	}
}
