package signin

import (
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/postern/postern/internal/agent/settings"
	"github.com/postern/postern/internal/util/platform"
)

const (
	browserDir     = ".postern"
	browserProgram = browserDir + "/bin/xdg-open"
	pipePrefix     = "sign-in."
)

// browserScript needs nothing but a shell. For any page but a sign-in, it fails as a missing browser would.
const browserScript = `#!/bin/sh
# postern wrote this file. It hands the URL of a sign-in to postern, which shows it to you.
pipe=${0%/*}/../` + pipePrefix + `$POSTERN_RUN
case $1 in
*redirect_uri=http*localhost* | *redirect_uri=http*127.0.0.1* | *redirect_uri=http*::1* | *redirect_uri=http*%3A%3A1*)
	[ -p "$pipe" ] && printf '%s\n' "$1" >"$pipe" && exit
esac
echo "postern: there is no browser in the sandbox" >&2
exit 3
`

// A Browser is what programs inside start when they want a web browser: a script in the
// private home that writes the URL to a pipe beside it. Each run has its own pipe.
type Browser struct {
	program string   // the script's path inside
	pipe    *os.File // delivers one URL on each line
	remove  func()   // deletes and closes the pipe
}

// NewBrowser installs the script in a stored home, and creates the pipe for the run with this ID.
func NewBrowser(home *settings.Home, run string) (*Browser, error) {
	root, err := os.OpenRoot(home.Store)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if saved, _ := home.Read(browserProgram); string(saved) != browserScript {
		if err := home.Write(browserProgram, []byte(browserScript)); err != nil {
			return nil, err
		}
	}
	if err := makeExecutable(root, browserProgram); err != nil {
		return nil, err
	}
	dir, err := root.OpenFile(browserDir, os.O_RDONLY|platform.Directory, 0)
	if err != nil {
		return nil, err
	}
	sweepPipes(dir)
	b := &Browser{program: filepath.Join(home.Dir, browserProgram)}
	if b.pipe, err = makePipe(dir, pipePrefix+run); err != nil {
		dir.Close()
		return nil, err
	}
	b.remove = sync.OnceFunc(func() {
		removePipe(dir, pipePrefix+run)
		dir.Close()
		b.pipe.Close()
	})
	return b, nil
}

// Close removes the pipe. It may be called more than once.
func (b *Browser) Close() { b.remove() }

// SetVariables makes the script the browser in env, whose PATH is empty for the default.
// That covers programs that read BROWSER and those that run xdg-open, since the system's
// own xdg-open, if there is one, reads BROWSER too.
func (b *Browser) SetVariables(env map[string]string) {
	if env["BROWSER"] = b.program; env["PATH"] == "" {
		delete(env, "PATH")
	} else {
		env["PATH"] += ":" + filepath.Dir(b.program)
	}
}

// makeExecutable uses a descriptor, because a sandbox could race Root.Chmod with a link.
func makeExecutable(root *os.Root, name string) error {
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Chmod(0o700)
}
