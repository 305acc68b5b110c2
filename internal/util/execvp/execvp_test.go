//go:build unix

package execvp

import (
	"errors"
	"os"
	"syscall"
	"testing"
)

func TestStart(t *testing.T) {
	first, second := t.TempDir(), t.TempDir()
	if err := errors.Join(
		os.Mkdir(first+"/shadowed", 0o700),
		os.WriteFile(second+"/shadowed", []byte("#!/bin/sh\nexit 3"), 0o700),
		os.WriteFile(first+"/plain", []byte("exit 4"), 0o700),
		os.WriteFile(first+"/data", nil, 0o600),
		os.WriteFile(first+"/orphan", []byte("#!"+first+"/missing\n"), 0o700),
	); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]int{"shadowed": 3, "plain": 4, first + "/plain": 4, "data": 126, "orphan": 127, "missing": 127, "": 127} {
		pid, status, err := Start([]string{name}, &syscall.ProcAttr{Env: []string{"PATH=" + first + ":" + second}})
		if err == nil {
			var ws syscall.WaitStatus
			for _, err = syscall.Wait4(pid, &ws, 0, nil); errors.Is(err, syscall.EINTR); {
				_, err = syscall.Wait4(pid, &ws, 0, nil)
			}
			status = ws.ExitStatus()
		}
		if status != want || errors.Is(err, ErrNoInterpreter) != (name == "orphan") {
			t.Errorf("%q: got %d, %v; want %d", name, status, err, want)
		}
	}
}
