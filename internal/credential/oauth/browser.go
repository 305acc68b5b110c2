package oauth

import (
	"errors"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/platform"
)

// opener is the system's command for a URL.
func opener() string {
	switch runtime.GOOS {
	case "darwin":
		return "open"
	case "windows":
		return "rundll32 url.dll,FileProtocolHandler"
	}
	return "xdg-open"
}

// Browse opens a page with the first program that it may run of those in
// $BROWSER, which are parted by colons and may have %s for the URL, and
// the system's opener. It runs no file that inReach says a sandbox could have written.
func Browse(page string, env []string, inReach func(path string) bool) error {
	choices, _ := environ.Lookup(env, "BROWSER")
	// xdg-open would try those that were passed over here.
	env = append(slices.Clone(env), "BROWSER=")
	problem := errors.New("no browser was found")
	for _, choice := range append(filepath.SplitList(choices), opener()) {
		args := strings.Fields(choice)
		if len(args) == 0 {
			continue
		}
		program, found := environ.LookPath(env, args[0])
		if !found {
			continue
		}
		if inReach(program) || slices.ContainsFunc(args[1:], func(arg string) bool {
			return strings.Contains(arg, "/") && inReach(filepath.Join("/", arg[strings.Index(arg, "=")+1:]))
		}) {
			problem = errors.New("the browser is in a place that the sandbox can write to")
			continue
		}
		if !strings.Contains(choice, "%s") {
			args = append(args, "%s")
		}
		for i := range args {
			args[i] = strings.ReplaceAll(args[i], "%s", page)
		}
		cmd := exec.Command(program, args[1:]...)
		// It finds nothing of the workspace by a relative path, and outlives the terminal.
		cmd.Env, cmd.Dir = env, "/"
		if runtime.GOOS == "windows" {
			cmd.Dir = filepath.Dir(program) // anybody may add to a drive's root
		}
		platform.Detach(cmd)
		if problem = cmd.Start(); problem == nil {
			return cmd.Process.Release()
		}
	}
	return problem
}
