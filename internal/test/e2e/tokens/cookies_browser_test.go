//go:build linux

package e2e

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/audit"
)

const (
	signInPrompt   = "sign in at https://dash.test/ in the new window; then close it, or press Enter here"
	browserProfile = "~/.local/state/postern/browser"
)

// beginSignIn returns once the browser has been through single sign-on.
func (d *dashboard) beginSignIn() *process {
	d.Helper()
	login := d.start(d.command(binary(), "login", "dash"))
	if line, _ := login.stdout.ReadString('\n'); !strings.Contains(line, "sends the cookies of a sign-in to dash.test") {
		d.Fatalf("login began with %q\n%s", line, login.wait().stderr)
	}
	login.expect(signInPrompt)
	receive(d.world, d.welcomed)
	return login
}

func (d *dashboard) wantBrowserGone() {
	d.Helper()
	if _, err := os.Stat(d.path(browserProfile)); !os.IsNotExist(err) {
		d.Errorf("the profile is left: %v", err)
	}
	pid, _ := strconv.Atoi(strings.Fields(d.read("~/browser-args"))[0])
	if syscall.Kill(pid, 0) == nil {
		d.Error("the browser is left")
	}
}

func TestCookiesSignInAChromiumInsideThatNeverHoldsThem(t *testing.T) {
	eachUser(t, func(w *world) {
		d := newDashboard(w)
		d.installBrowser()
		const askToPost = `ask "posts" {
			hosts   = ["dash.test"]
			methods = ["POST"]
		}
		`
		w.policy(dashPolicy + askToPost)

		// One user closes the window, and the other presses Enter.
		d.mu.Lock()
		d.closesWindow = !w.root
		d.mu.Unlock()
		login := d.beginSignIn()
		if w.root {
			if info, err := os.Stat(w.path(browserProfile)); err != nil || info.Mode().Perm() != 0o700 {
				w.Errorf("the profile is %v, %v", info, err)
			}
			login.proceed()
		}
		login.wait().succeeds().says("with 4 of 5 cookies", ".dash.test: session", "dash.test: csrftoken (passed to the sandbox), lang, readable").
			omits(append(d.now().issued, "sso.test", "everywhere")...)
		d.wantBrowserGone()
		if args := w.read("~/browser-args"); strings.Contains(args, "--no-sandbox") != w.root || strings.Contains(args, "debugging-port") {
			w.Errorf("the browser was started with %s", args)
		}

		w.env[0] = "PATH=" + systemPath
		before := d.now()
		agent := w.start(w.sandboxed(python(driveChromium)))
		q := w.awaitQuestion(1)
		if d.now().posts != 0 || d.now().session == before.session {
			w.Errorf("before the approval, the site is at %+v", d.now())
		}
		w.postern("approve", q.ID).succeeds()
		seen, after := agent.wait(), d.now()
		seen.succeeds().says("Welcome, Ada | csrftoken="+before.csrf+" | rotated to ", " | you are Ada | got ", "lang=en",
			" | csrftoken="+after.csrf+" | posted", "store: csrftoken="+after.csrf+" end").omits(after.issued...)
		w.logged(audit.Event{Kind: audit.HTTP, Method: "GET", Path: "/whoami", Credential: "dash", Decision: audit.Allow})
		w.logged(audit.Event{Kind: audit.Token, Reason: audit.Refreshed, Credential: "dash"})
		w.postern("log", "--json").omits(after.issued...)
		for _, secret := range after.issued {
			w.outside("grep -rlF " + secret + " ~").exits(1)
		}
		w.inside("curl -sS https://dash.test/whoami").prints("you are Ada")

		if w.root {
			return
		}
		// The control: what is passed shows in both places.
		w.policy(strings.Replace(dashPolicy, `"csrftoken"`, `"csrftoken", "session", "readable"`, 1))
		seen, after = w.inside(python(driveChromium)), d.now()
		_, store, _ := strings.Cut(seen.stdout, "store:")
		seen.check(strings.Contains(store, "session="+after.session) && strings.Count(seen.stdout, "readable="+after.readable) == 3, "the passed cookies")
	})
}

func TestCookiesOfAnInterruptedSignInAreNotKept(t *testing.T) {
	t.Parallel()
	d := newDashboard(newWorld(t, false))
	d.installBrowser()
	d.policy(dashPolicy)
	d.write(browserProfile+"/left-by-a-killed-login", "")
	login := d.beginSignIn()
	d.outside("ls " + browserProfile).succeeds().omits("left-by")
	d.postern("login", "dash").fails().says("another postern login has a browser open")
	d.must(login.cmd.Process.Signal(os.Interrupt))
	login.wait().fails().says("interrupt")
	d.wantBrowserGone()
	d.postern("logout", "dash").succeeds().says("has no cookies")
}

func TestCookiesWithoutAUsableBrowser(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.policy(dashPolicy)
	for _, name := range []string{"~/bin/broken", "planted"} {
		w.write(name, "#!/bin/sh\necho Missing X server >&2; touch ~/ran\n")
		w.must(os.Chmod(w.path(name), 0o755))
	}
	w.postern("login", "dash", "--browser", "./planted").fails().says("the sandbox can write to")
	w.outside("test -e ~/ran").exits(1)
	w.postern("login", "dash", "--browser", w.path("~/bin/broken")).fails().says("opened no window", "Missing X server", "--from")
	w.outside("test -e ~/ran && test ! -e " + browserProfile).succeeds()
	w.postern("login", "dash", "--browser", "no-such-browser").fails().says(`no program "no-such-browser"`)
	w.postern("login", "dash", "--no-browser").fails().says("--from")
}
