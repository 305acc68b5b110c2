package browser

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/internal/util/textfile"
)

const (
	answerWait = 2 * time.Minute
	quitWait   = 5 * time.Second
)

var (
	errGone    = errors.New("it has ended")
	errRefused = errors.New("the browser refuses")
)

// A process is a running browser.
type process struct {
	cmd      *exec.Cmd
	to, from *os.File
	replies  *bufio.Reader
	lastID   int
	context  browserContext
	output   string // the file that has its stderr
}

func start(s SignIn) (*process, error) {
	if runtime.GOOS == "windows" { // it can't pass the pipes to a child
		return nil, fmt.Errorf("can't start %s: postern can't drive a browser on this system; import cookies with --from", s.Program)
	}
	args := []string{
		"--remote-debugging-pipe", "--user-data-dir=" + s.Profile, "--no-first-run", "--no-default-browser-check",
		// With this flag the browser outlives its last window, so that the cookies can still be read.
		"--no-startup-window",
		// Otherwise the pipe makes the browser tell sites that it is automated, and some sites then refuse the sign-in.
		"--disable-blink-features=AutomationControlled",
		// A temporary profile needs no keyring, account or updates.
		"--password-store=basic", "--use-mock-keychain", "--disable-sync", "--disable-background-networking", "--disable-component-update",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium refuses to run as root without this
	}
	b := &process{cmd: exec.CommandContext(context.Background(), s.Program, args...), output: filepath.Join(s.Profile, "postern-stderr")}
	output, err := os.Create(b.output)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	theirIn, to, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirIn.Close()
	from, theirOut, err := os.Pipe()
	if err != nil {
		to.Close()
		return nil, err
	}
	defer theirOut.Close()
	b.to, b.from, b.replies = to, from, bufio.NewReader(from)
	// The browser runs in the profile's directory, so that no relative path leads into the workspace.
	b.cmd.Env, b.cmd.Dir, b.cmd.Stderr, b.cmd.ExtraFiles = s.Environ, s.Profile, output, []*os.File{theirIn, theirOut}
	platform.DetachTree(b.cmd) // Ctrl-C then reaches only postern, which stops the browser in an orderly way
	if err := b.cmd.Start(); err != nil {
		to.Close()
		from.Close()
		return nil, fmt.Errorf("can't start %s: %w", s.Program, err)
	}
	return b, nil
}

// didNotStart returns an error that quotes the end of the browser's stderr. No page has been opened, so that holds
// nothing private.
func (b *process) didNotStart(cause error) error {
	output, _ := os.ReadFile(b.output)
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	var said strings.Builder
	for _, line := range lines[max(0, len(lines)-3):] {
		if line != "" {
			fmt.Fprintf(&said, "\n  %.200s", textfile.Printable(line))
		}
	}
	return fmt.Errorf("%s opened no window: %w; it needs a display, and must be Chromium or Chrome; or import cookies with --from%s",
		b.cmd.Path, cause, said.String())
}

// stop closes the pipe, which makes the browser quit, and then kills whatever is left of it.
func (b *process) stop() {
	b.to.Close()
	exited := make(chan struct{})
	go func() {
		_ = b.cmd.Wait()
		close(exited)
	}()
	select {
	case <-exited:
	case <-time.After(quitWait):
	}
	_ = b.cmd.Cancel()
	<-exited
	b.from.Close()
}

type none struct{}

// call sends a DevTools command and waits for its result. Each message is JSON followed by a NUL.
func call[Result, Params any](ctx context.Context, b *process, method string, params Params) (result Result, err error) {
	b.lastID++
	command, err := json.Marshal(struct {
		ID     int    `json:"id"`
		Method string `json:"method"`
		Params Params `json:"params"`
	}{b.lastID, method, params})
	if err != nil {
		return result, err
	}
	_ = b.from.SetReadDeadline(time.Now().Add(answerWait))
	defer context.AfterFunc(ctx, func() { _ = b.from.SetReadDeadline(time.Now()) })()
	if _, err := b.to.Write(append(command, 0)); err != nil {
		return result, errGone
	}
	for {
		message, err := b.replies.ReadBytes(0)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return result, errors.New("the browser does not answer")
		} else if err != nil {
			return result, errGone
		}
		var reply struct {
			ID     int
			Result Result
			Error  *struct{ Message string }
		}
		switch err := json.Unmarshal(message[:len(message)-1], &reply); {
		case err != nil: // not wrapped, because it may quote a cookie
			return result, fmt.Errorf("the browser's answer to %s can't be read; try a newer Chromium or Chrome", method)
		case reply.ID != b.lastID: // an event, not the reply
		case reply.Error != nil:
			return result, fmt.Errorf("%w %s: %.200s", errRefused, method, textfile.Printable(reply.Error.Message))
		default:
			return reply.Result, nil
		}
	}
}
