//go:build linux

package tokens

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/postern/postern/internal/test/e2e"
)

const dashPolicy = `credential "dash" {
	hosts = ["dash.test", "h1.dash.test"]
	cookies {
		pass = ["csrftoken"]
	}
}
`

// A dashboard is a site whose users sign in at another host. Only its latest session is good.
type dashboard struct {
	*e2e.World
	welcomed chan struct{}

	mu                      sync.Mutex
	session, readable, csrf string
	issued                  []string // every secret
	closesWindow            bool
	posts                   int
}

// dashboardApp does what a signed-in user would, and leaves its findings in the title.
const dashboardApp = `<p>%s</p><script>(async () => {
	const get = async (path, options) => (await fetch(path, options)).text(), seen = [document.body.innerText, document.cookie]
	seen.push(await get("/rotate"), await get("/whoami"), await get("/echo"), document.cookie)
	seen.push(await get("/post", {method: "POST", headers: {"X-Csrf": document.cookie.match(/csrftoken=(\w+)/)[1]}}))
	document.title = "done " + seen.join(" | ")
})().catch(e => document.title = "done " + e)</script>`

func newDashboard(w *e2e.World) *dashboard {
	d := &dashboard{World: w, welcomed: make(chan struct{}, 1)}
	d.renew(http.Header{})
	handle := func(pattern string, handler http.HandlerFunc) {
		w.Net.Mux.HandleFunc(pattern, func(rw http.ResponseWriter, r *http.Request) {
			d.mu.Lock()
			defer d.mu.Unlock()
			handler(rw, r)
		})
	}
	private := func(pattern string, handler http.HandlerFunc) {
		handle(pattern, func(rw http.ResponseWriter, r *http.Request) {
			if c, err := r.Cookie("session"); err != nil || c.Value != d.session {
				http.Redirect(rw, r, "https://sso.test/auth", http.StatusFound)
			} else {
				handler(rw, r)
			}
		})
	}
	handle("sso.test/auth", func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Add("Set-Cookie", "everywhere="+d.secret()+"; Path=/; Secure; HttpOnly")
		http.Redirect(rw, r, "https://dash.test/callback", http.StatusFound)
	})
	handle("dash.test/callback", func(rw http.ResponseWriter, r *http.Request) {
		d.renew(rw.Header())
		rw.Header().Add("Set-Cookie", "lang=en; Path=/")
		http.Redirect(rw, r, "/welcome", http.StatusFound)
	})
	private("dash.test/welcome", func(rw http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(rw, `<script>if (!navigator.webdriver) fetch("/welcomed").then(() => %t && window.close())</script>`, d.closesWindow)
	})
	private("dash.test/welcomed", func(http.ResponseWriter, *http.Request) { d.welcomed <- struct{}{} })
	private("dash.test/{$}", func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprintf(rw, dashboardApp, "Welcome, Ada") })
	private("/whoami", func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, "you are Ada") })
	private("/rotate", func(rw http.ResponseWriter, _ *http.Request) {
		d.renew(rw.Header())
		fmt.Fprint(rw, "rotated to ", d.session)
	})
	private("POST /post", func(rw http.ResponseWriter, r *http.Request) {
		if c, err := r.Cookie("csrftoken"); err == nil && c.Value == d.csrf && r.Header.Get("X-Csrf") == d.csrf {
			d.posts++
			fmt.Fprint(rw, "posted")
		}
	})
	handle("/echo", func(rw http.ResponseWriter, r *http.Request) { fmt.Fprint(rw, "got ", r.Header.Get("Cookie")) })
	return d
}

func (d *dashboard) secret() string {
	d.issued = append(d.issued, rand.Text())
	return d.issued[len(d.issued)-1]
}

func (d *dashboard) renew(h http.Header) {
	d.session, d.readable, d.csrf = d.secret(), d.secret(), rand.Text()
	h.Add("Set-Cookie", "session="+d.session+"; Domain=dash.test; Path=/; Secure; HttpOnly")
	h.Add("Set-Cookie", "readable="+d.readable+"; Path=/; Max-Age=86400")
	h.Add("Set-Cookie", "csrftoken="+d.csrf+"; Path=/; Secure")
}

// A dashboardState is a dashboard at one moment.
type dashboardState struct {
	session, readable, csrf string
	issued                  []string
	posts                   int
}

func (d *dashboard) now() dashboardState {
	d.mu.Lock()
	defer d.mu.Unlock()
	return dashboardState{d.session, d.readable, d.csrf, slices.Clone(d.issued), d.posts}
}

// importSession logs in from a file with the present session.
func (d *dashboard) importSession(flags ...string) e2e.Result {
	d.Helper()
	s := d.now()
	d.Write("~/cookies.txt", strings.Join([]string{
		"# Netscape HTTP Cookie File",
		"#HttpOnly_.dash.test\tTRUE\t/\tTRUE\t0\tsession\t" + s.session,
		"dash.test\tFALSE\t/\tTRUE\t0\tcsrftoken\t" + s.csrf,
		"dash.test\tFALSE\t/\tFALSE\t0\tlang\ten",
		"sso.test\tFALSE\t/\tTRUE\t0\teverywhere\tof-another-site",
	}, "\n"))
	return d.Postern(append([]string{"login", "dash", "--from", d.Path("~/cookies.txt")}, flags...)...)
}

// lastCookies is the Cookie header of the latest request that reached a server.
func (d *dashboard) lastCookies() string {
	all := d.Net.Requests()
	return strings.Join(all[len(all)-1].Header["Cookie"], "; ")
}

// installBrowser puts a chromium on PATH that needs no display, and takes the network's certificates.
func (d *dashboard) installBrowser() {
	d.Need("chromium")
	d.Write("~/bin/chromium", "#!/bin/sh\necho $$ \"$@\" >~/browser-args; PATH="+e2e.SystemPath+
		" exec chromium --headless --disable-gpu --disable-dev-shm-usage --ignore-certificate-errors \"$@\"\n")
	d.Must(os.Chmod(d.Path("~/bin/chromium"), 0o755))
	d.Env[0] = "PATH=" + d.Path("~/bin") + ":" + e2e.SystemPath
}

// driveChromium opens the dashboard, and prints the app's findings and then the browser's whole cookie store.
const driveChromium = `
import json, os, subprocess, time
their_in, out = os.pipe()
back, their_out = os.pipe()
browser = subprocess.Popen(["bash", "-c", """exec chromium --headless --disable-gpu --remote-debugging-pipe --user-data-dir=$(mktemp -d) \
    --no-first-run --disable-background-networking --disable-component-update --password-store=basic https://dash.test/ 3<&0 4>&1 </dev/null >/dev/null 2>&1"""],
    stdin=their_in, stdout=their_out)
os.close(their_out)
def call(method):
    os.write(out, json.dumps({"id": 1, "method": method}).encode() + b"\0")
    reply = b""
    while not reply.endswith(b"\0"):
        reply += os.read(back, 1 << 16) or exit("the browser has ended")
    return json.loads(reply[:-1])["result"]
for _ in range(1200):
    done = [t["title"] for t in call("Target.getTargets")["targetInfos"] if t["title"].startswith("done")]
    if done:
        break
    time.sleep(0.05)
print(done)
print("store:", *sorted(c["name"] + "=" + c["value"] for c in call("Storage.getCookies")["cookies"]), "end")
`
