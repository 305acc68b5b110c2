//go:build linux

package tokens

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

const (
	signInPrompt   = "sign in at https://dash.test/ in the new window; then close it, or press Enter here"
	browserProfile = "~/.local/state/postern/browser"
)

// beginSignIn returns once the browser has been through single sign-on.
func (d *dashboard) beginSignIn() *e2e.Process {
	d.Helper()
	login := d.Start(d.Command(e2e.Binary(), "login", "dash"))
	if line, _ := login.Stdout.ReadString('\n'); !strings.Contains(line, "sends the cookies of a sign-in to dash.test") {
		d.Fatalf("login began with %q\n%s", line, login.Wait().Stderr)
	}
	login.Expect(signInPrompt)
	e2e.Receive(d.World, d.welcomed)
	return login
}

func (d *dashboard) wantBrowserGone() {
	d.Helper()
	if _, err := os.Stat(d.Path(browserProfile)); !os.IsNotExist(err) {
		d.Errorf("the profile is left: %v", err)
	}
	pid, _ := strconv.Atoi(strings.Fields(d.Read("~/browser-args"))[0])
	if syscall.Kill(pid, 0) == nil {
		d.Error("the browser is left")
	}
}

func TestCookiesSignInAChromiumInsideThatNeverHoldsThem(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		d := newDashboard(w)
		d.installBrowser()
		const askToPost = `ask "posts" {
			hosts   = ["dash.test"]
			methods = ["POST"]
		}
		`
		w.Policy(dashPolicy + askToPost)

		// One user closes the window, and the other presses Enter.
		d.mu.Lock()
		d.closesWindow = !w.Root
		d.mu.Unlock()
		login := d.beginSignIn()
		if w.Root {
			if info, err := os.Stat(w.Path(browserProfile)); err != nil || info.Mode().Perm() != 0o700 {
				w.Errorf("the profile is %v, %v", info, err)
			}
			login.Proceed()
		}
		login.Wait().Succeeds().Says("with 4 of 5 cookies", ".dash.test: session", "dash.test: csrftoken (passed to the sandbox), lang, readable").
			Omits(append(d.now().issued, "sso.test", "everywhere")...)
		d.wantBrowserGone()
		if args := w.Read("~/browser-args"); strings.Contains(args, "--no-sandbox") != w.Root || strings.Contains(args, "debugging-port") {
			w.Errorf("the browser was started with %s", args)
		}

		w.Env[0] = "PATH=" + e2e.SystemPath
		before := d.now()
		agent := w.Start(w.Sandboxed(e2e.Python(driveChromium)))
		q := w.AwaitQuestion(1)
		if d.now().posts != 0 || d.now().session == before.session {
			w.Errorf("before the approval, the site is at %+v", d.now())
		}
		w.Postern("approve", q.ID).Succeeds()
		seen, after := agent.Wait(), d.now()
		seen.Succeeds().Says("Welcome, Ada | csrftoken="+before.csrf+" | rotated to ", " | you are Ada | got ", "lang=en",
			" | csrftoken="+after.csrf+" | posted", "store: csrftoken="+after.csrf+" end").Omits(after.issued...)
		w.WantLogged(audit.Event{Kind: audit.HTTP, Method: "GET", Path: "/whoami", Credential: "dash", Decision: audit.Allow})
		w.WantLogged(audit.Event{Kind: audit.Token, Reason: audit.Refreshed, Credential: "dash"})
		w.Postern("log", "--json").Omits(after.issued...)
		for _, secret := range after.issued {
			w.Outside("grep -rlF " + secret + " ~").Exits(1)
		}
		w.Inside("curl -sS https://dash.test/whoami").Prints("you are Ada")

		if w.Root {
			return
		}
		// The control: what is passed shows in both places.
		w.Policy(strings.Replace(dashPolicy, `"csrftoken"`, `"csrftoken", "session", "readable"`, 1))
		seen, after = w.Inside(e2e.Python(driveChromium)), d.now()
		_, store, _ := strings.Cut(seen.Stdout, "store:")
		seen.Check(strings.Contains(store, "session="+after.session) && strings.Count(seen.Stdout, "readable="+after.readable) == 3, "the passed cookies")
	})
}

func TestCookiesOfAnInterruptedSignInAreNotKept(t *testing.T) {
	t.Parallel()
	d := newDashboard(e2e.NewWorld(t, false))
	d.installBrowser()
	d.Policy(dashPolicy)
	d.Write(browserProfile+"/left-by-a-killed-login", "")
	login := d.beginSignIn()
	d.Outside("ls " + browserProfile).Succeeds().Omits("left-by")
	d.Postern("login", "dash").Fails().Says("another postern login has a browser open")
	d.Must(login.Cmd.Process.Signal(os.Interrupt))
	login.Wait().Fails().Says("interrupt")
	d.wantBrowserGone()
	d.Postern("logout", "dash").Succeeds().Says("has no cookies")
}

func TestCookiesWithoutAUsableBrowser(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Policy(dashPolicy)
	for _, name := range []string{"~/bin/broken", "planted"} {
		w.Write(name, "#!/bin/sh\necho Missing X server >&2; touch ~/ran\n")
		w.Must(os.Chmod(w.Path(name), 0o755))
	}
	w.Postern("login", "dash", "--browser", "./planted").Fails().Says("the sandbox can write to")
	w.Outside("test -e ~/ran").Exits(1)
	w.Postern("login", "dash", "--browser", w.Path("~/bin/broken")).Fails().Says("opened no window", "Missing X server", "--from")
	w.Outside("test -e ~/ran && test ! -e " + browserProfile).Succeeds()
	w.Postern("login", "dash", "--browser", "no-such-browser").Fails().Says(`no program "no-such-browser"`)
	w.Postern("login", "dash", "--no-browser").Fails().Says("--from")
}
