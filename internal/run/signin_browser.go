package run

import (
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/postern/postern/internal/util/platform"
)

const (
	browserDir     = ".postern"
	browserProgram = browserDir + "/bin/xdg-open"
	pipePrefix     = "sign-in."
)

// browserScript needs nothing but a shell. Any other page fails, as it does with no browser.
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

// A browser is what programs inside start in place of one: a script in the
// private home, and a pipe beside it for each run.
type browser struct {
	program string   // as it is seen inside
	pipe    *os.File // has a URL on each line
	retire  func()   // removes the pipe
	close   func()
	closed  chan struct{}
}

func newBrowser(home *privateHome, run string) (*browser, error) {
	root, err := os.OpenRoot(home.store)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if saved, _ := home.read(browserProgram); string(saved) != browserScript {
		if err := home.write(browserProgram, []byte(browserScript)); err != nil {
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
	b := &browser{program: filepath.Join(home.dir, browserProgram), closed: make(chan struct{})}
	if b.pipe, err = makePipe(dir, pipePrefix+run); err != nil {
		dir.Close()
		return nil, err
	}
	b.retire = sync.OnceFunc(func() {
		removePipe(dir, pipePrefix+run)
		dir.Close()
		b.pipe.Close()
	})
	b.close = sync.OnceFunc(func() { b.retire(); close(b.closed) })
	return b, nil
}

// makeExecutable goes by a descriptor, since Root.Chmod can be raced with a link.
func makeExecutable(root *os.Root, name string) error {
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Chmod(0o700)
}

// addVariables serves both the programs that heed BROWSER and those that run
// xdg-open. The system's own, if there is one, heeds BROWSER.
func (b *browser) addVariables(env map[string]string) {
	if env["BROWSER"] = b.program; env["PATH"] == "" {
		delete(env, "PATH") // so that the default holds
	} else {
		env["PATH"] += ":" + filepath.Dir(b.program)
	}
}
