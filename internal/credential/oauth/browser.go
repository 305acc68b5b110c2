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

// opener returns the system's command for opening a URL.
func opener() string {
	switch runtime.GOOS {
	case "darwin":
		return "open"
	case "windows":
		return "rundll32 url.dll,FileProtocolHandler"
	}
	return "xdg-open"
}

// Browse opens a page in the user's browser. It tries the commands in $BROWSER, which are separated by colons and may
// have %s for the URL, and then the system's opener. It skips a command if inReach reports that a sandbox could have
// written its program or a file among its arguments.
func Browse(page string, env []string, inReach func(path string) bool) error {
	choices, _ := environ.Lookup(env, "BROWSER")
	// Clear BROWSER, or xdg-open would run the commands that are skipped here.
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
		// The browser runs outside the workspace, so that no relative path leads there, and it outlives the terminal.
		cmd.Env, cmd.Dir = env, "/"
		if runtime.GOOS == "windows" {
			cmd.Dir = filepath.Dir(program) // any user can create files in a drive's root
		}
		platform.Detach(cmd)
		if problem = cmd.Start(); problem == nil {
			return cmd.Process.Release()
		}
	}
	return problem
}
