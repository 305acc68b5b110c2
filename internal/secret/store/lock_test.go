package store

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestLockLosesNoUpdate(t *testing.T) {
	const writers = 16
	s := open(t, t.TempDir())
	must(t, s.Put(Token, "count", nil))
	var all sync.WaitGroup
	for range writers {
		all.Go(func() {
			unlock, err := s.Lock(t.Context(), Token, "count")
			if err != nil {
				t.Error(err)
				return
			}
			defer unlock()
			count, err := s.Get(Token, "count")
			if err := errors.Join(err, s.Put(Token, "count", append(count, 'x'))); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	wantEntry(t, s, Token, "count", strings.Repeat("x", writers))
}

func TestLockEndsWithItsProcess(t *testing.T) {
	const holderVariable = "STORE_TEST_HOLDER_HOME"
	if home := os.Getenv(holderVariable); home != "" {
		unlock, err := open(t, home).Lock(t.Context(), Token, "a")
		must(t, err)
		defer unlock()
		fmt.Println("held")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	home := t.TempDir()
	holder := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	holder.Env = []string{holderVariable + "=" + home}
	stdin, err := holder.StdinPipe()
	must(t, err)
	defer stdin.Close()
	stdout, err := holder.StdoutPipe()
	must(t, errors.Join(err, holder.Start()))
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "held\n" {
		t.Fatalf("the holder said %q", line)
	}

	s := open(t, home)
	lock := func(name string, patience time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		unlock, err := s.Lock(ctx, Token, name)
		if err == nil {
			unlock()
		}
		return err
	}
	must(t, lock("b", time.Minute))
	if err := lock("a", 100*time.Millisecond); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("while another process holds it: %v", err)
	}
	must(t, holder.Process.Kill())
	must(t, lock("a", time.Minute))
	_ = holder.Wait()
}
