//go:build unix

// Package execvp finds and starts a command as a shell would. Unlike os/exec, it searches
// the child's PATH and not this process's, and it runs a script that has no #! line.
package execvp

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// ErrNoInterpreter says that a program exists, but its interpreter or dynamic loader does not.
var ErrNoInterpreter = errors.New("its interpreter is not there")

// Start starts args, and searches the PATH in attr.Env for args[0]. If it fails, status is
// what a shell would exit with: 127 if the command was not found, and otherwise 126.
func Start(args []string, attr *syscall.ProcAttr) (pid, status int, failure error) {
	name := args[0]
	status, failure = 127, fmt.Errorf("%s: command not found", name)
	for _, path := range candidates(name, attr.Env) {
		if info, err := os.Stat(path); err != nil || path != name && info.IsDir() {
			continue
		}
		pid, err := syscall.ForkExec(path, args, attr)
		if errors.Is(err, syscall.ENOEXEC) {
			pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", path}, args[1:]...), attr)
		}
		if err == nil {
			return pid, 0, nil
		}
		status, failure = 126, fmt.Errorf("%s: %w", path, err)
		if errors.Is(err, syscall.ENOENT) {
			status, failure = 127, fmt.Errorf("%s: %w", path, ErrNoInterpreter)
		} else if errors.Is(err, syscall.EPERM) {
			break // as in execvp(3), a refusal ends the search
		}
	}
	return 0, status, failure
}

// candidates returns the paths at which a shell would look for name.
func candidates(name string, env []string) (paths []string) {
	if strings.Contains(name, "/") || name == "" {
		return []string{name}
	}
	search := "/usr/local/bin:/usr/bin:/bin"
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			search = value
		}
	}
	for _, dir := range filepath.SplitList(search) {
		paths = append(paths, cmp.Or(dir, ".")+"/"+name)
	}
	return paths
}
