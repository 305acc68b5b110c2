//go:build linux

package logs

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/postern/postern/internal/test/e2e"
)

// A tab is a page in a headless Chromium on the world's machine.
type tab struct {
	*e2e.World
	ctx context.Context

	mu      sync.Mutex
	console []string
}

// pipedBrowser is a Chromium that runs already. Its pipes reach into the sealed network.
type pipedBrowser struct{ *chromedp.PipeConn }

func (b pipedBrowser) Allocate(ctx context.Context, options ...chromedp.BrowserOption) (*chromedp.Browser, error) {
	return chromedp.NewBrowserTransport(ctx, b.PipeConn, options...)
}

func (pipedBrowser) Attaches() bool { return true }

func (pipedBrowser) Wait() {}

// lasting lets a command run for as long as the test, however slow the machine, and no longer.
func lasting(w *e2e.World, cmd *exec.Cmd) *exec.Cmd {
	cmd.Cancel, cmd.WaitDelay = nil, 0
	w.Cleanup(func() {
		if cmd.Process != nil && cmd.ProcessState == nil {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
			_ = cmd.Wait()
		}
	})
	return cmd
}

func openTab(w *e2e.World, url string) *tab {
	w.Helper()
	w.Need("chromium")
	dir := filepath.Join(w.Dir, "browser")
	w.Write(filepath.Join(dir, "output"), "")
	output, err := os.OpenFile(filepath.Join(dir, "output"), os.O_WRONLY, 0)
	w.Must(err)
	defer output.Close()
	args := []string{
		"chromium", "--headless", "--remote-debugging-pipe", "--user-data-dir=" + dir, "--disable-gpu", "--disable-dev-shm-usage",
		"--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-extensions",
		"--disable-background-timer-throttling", "--disable-renderer-backgrounding", "--disable-backgrounding-occluded-windows",
		"--hide-scrollbars", "--password-store=basic", "about:blank",
	}
	if w.Root {
		args = append(args, "--no-sandbox") // it does not start as root otherwise
	}
	theirIn, ourOut, err := os.Pipe()
	w.Must(err)
	ourIn, theirOut, err := os.Pipe()
	w.Must(err)
	cmd := lasting(w, w.Command(args...))
	cmd.Env = []string{"PATH=" + e2e.SystemPath, "HOME=" + dir, "TMPDIR=" + dir}
	cmd.ExtraFiles, cmd.Stderr = []*os.File{theirIn, theirOut}, output
	w.Must(w.Net.Start(cmd))
	theirIn.Close()
	theirOut.Close()

	ctx, cancel := context.WithTimeout(context.Background(), 10*e2e.Timeout)
	ctx, _ = chromedp.NewAllocatorContext(ctx, pipedBrowser{chromedp.NewPipeConn(ourIn, ourOut)})
	ctx, _ = chromedp.NewContext(ctx, chromedp.WithNewWindow(true))
	t := &tab{World: w, ctx: ctx}
	w.Cleanup(func() {
		if w.Failed() {
			text, _ := chromedp.Run(ctx, chromedp.Evaluate[string]("document.body.innerText"))
			w.Logf("the page:\n%.3000s\nits console: %q\nChromium: %.2000s", text, t.complaints(), w.Read(output.Name()))
		}
		cancel()
	})
	t.do(chromedp.EmulateViewport(1280, 800))
	_, err = chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	w.Must(err)
	messages := chromedp.Console(ctx)
	go func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			t.mu.Lock()
			t.console = append(t.console, m.Text)
			t.mu.Unlock()
		}
	}()
	t.do(chromedp.Navigate(url))
	return t
}

func (t *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	t.Helper()
	t.Must(chromedp.Do(t.ctx, steps...))
}

func (t *tab) complaints() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.console
}

// wantQuietConsole fails on anything there: an exception, a breach of the CSP, a request that failed.
func (t *tab) wantQuietConsole() {
	t.Helper()
	const last = "the console works"
	t.holds(fmt.Sprintf("console.log(%q), true", last))
	t.Eventually("the console is read", func() bool { return strings.Contains(strings.Join(t.complaints(), "\n"), last) })
	if all := t.complaints(); len(all) > 1 {
		t.Errorf("the console has %q", all[:len(all)-1])
	}
}

// holds evaluates a condition. One that throws, as while a page loads, does not hold.
func (t *tab) holds(condition string) bool {
	ok, _ := chromedp.Run(t.ctx, chromedp.Evaluate[bool]("Boolean(("+condition+"))"))
	return ok
}

func (t *tab) until(condition string) {
	t.Helper()
	t.Eventually(condition, func() bool {
		time.Sleep(25 * time.Millisecond) // leaves the browser time for the page
		return t.holds(condition)
	})
}

// element is an expression for the first visible match of a selector that has some text.
func element(selector, text string) string {
	return fmt.Sprintf("[...document.querySelectorAll(%q)].find(e => e.checkVisibility({visibilityProperty: true}) && e.textContent.includes(%q))",
		selector, text)
}

func (t *tab) shows(selector, text string) {
	t.Helper()
	t.until(element(selector, text))
}

func (t *tab) textOf(selector string) string {
	t.Helper()
	text, err := chromedp.Run(t.ctx, chromedp.Evaluate[string](element(selector, "")+".textContent"))
	t.Must(err)
	return text
}

// tryClick uses the mouse, if the element is there and takes clicks.
func (t *tab) tryClick(selector, text string) {
	at, err := chromedp.Run(t.ctx, chromedp.Evaluate[[2]float64](`(e => {
		e.scrollIntoView({block: "nearest"});
		const box = e.getBoundingClientRect();
		return [box.x + box.width / 2, box.y + box.height / 2];
	})(`+element(selector+`:not([aria-disabled="true"])`, text)+`)`))
	if err == nil {
		t.do(chromedp.MouseClickXY(at[0], at[1]))
	}
}

// clickUntil clicks again where the page has declined a click, as it does when a button has moved.
func (t *tab) clickUntil(selector, text, condition string) {
	t.Helper()
	t.Eventually("a click on "+text+" leads to "+condition, func() bool {
		t.tryClick(selector, text)
		time.Sleep(25 * time.Millisecond)
		return t.holds(condition)
	})
}

// tabTo presses Tab until an element has the focus, and waits until it takes a key.
func (t *tab) tabTo(selector, text string, modifiers ...chromedp.Modifier) {
	t.Helper()
	t.shows(selector, text)
	for presses := 0; !t.holds("document.activeElement === " + element(selector, text)); presses++ {
		if presses == 50 {
			t.Fatalf("Tab never reaches %s with %q", selector, text)
		}
		t.do(chromedp.KeyEvent(kb.Tab, chromedp.KeyModifiers(modifiers...)))
	}
	t.until(`document.activeElement.getAttribute("aria-disabled") !== "true"`)
}
