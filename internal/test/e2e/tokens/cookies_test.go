//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

func signedInDashboard(t *testing.T, policy string) *dashboard {
	t.Parallel()
	d := newDashboard(newWorld(t, false))
	d.policy(policy)
	d.importSession().succeeds().says("with 3 of 4 cookies")
	return d
}

const whoami = "curl -sS https://dash.test/whoami"

func TestCookiesFromLoginToLogout(t *testing.T) {
	t.Parallel()
	d := newDashboard(newWorld(t, false))
	d.policy(dashPolicy)
	first, second := d.liveRun(), d.liveRun()
	first.do(whoami).says("nobody has signed in; run `postern login dash`")
	if got := d.net.Requests(); len(got) > 0 {
		d.Errorf("with no cookies, the site got %v", got)
	}
	d.importSession().succeeds().omits("a sandbox can read")
	first.do(whoami).prints("you are Ada")

	// Each run follows the other's rotations.
	for _, r := range []liveRun{first, second, first} {
		r.do("curl -sSi https://dash.test/rotate").says("rotated to", "csrftoken="+d.now().csrf).omits(d.now().issued...)
	}
	second.do(whoami).prints("you are Ada")

	// A log-in that fails leaves the last one.
	d.write("bad.txt", "dash.test\tFALSE\t/\tmade-up-value\t0\tsession\tmade-up-value\n")
	d.postern("login", "dash", "--from", "bad.txt").fails().says("a sandbox can read bad.txt", "line 1: its fourth field").omits("made-up-value")
	d.outside(`printf 'dash.test\tFALSE\t/\tTRUE\t1\tsession\told\n' | ` + binary() + " login dash --from -").fails().says("nothing has changed")
	d.inside(whoami).prints("you are Ada")

	d.policy(strings.Replace(dashPolicy, "h1.dash.test", "other.dash.test", 1))
	d.inside("curl -sS https://other.dash.test/whoami").says("kept for other hosts; run `postern login dash`")
	d.policy(dashPolicy)
	d.inside(whoami).prints("you are Ada")

	d.postern("logout", "dash").succeeds().says("forgot the cookies of credential.dash")
	d.inside(whoami).says("run `postern login dash`")
	d.logged(audit.Event{Kind: audit.Result, Reason: audit.NoSecret})
	first.wait().omits(d.now().issued...)
	second.wait().omits(d.now().issued...)
}

func TestCookiesThatAHostSetsStayOutside(t *testing.T) {
	d := signedInDashboard(t, strings.Replace(dashPolicy, "cookies {", "paths = [\"/set/**\", \"/echo\"]\ncookies {", 1)+`allow "public" {
		hosts = ["dash.test", "h1.dash.test", "plain.test", "h1.plain.test"]
		inspect = true
	}`)
	// The value is short, so that no scrubbing hides it.
	set := func(rw http.ResponseWriter, r *http.Request) {
		line := r.PathValue("how") + "=leaked; Path=/"
		switch r.PathValue("how") {
		case "redirect":
			rw.Header().Set("Set-Cookie", line)
			http.Redirect(rw, r, "/", http.StatusFound)
		case "hint":
			rw.Header().Set("Set-Cookie", line)
			rw.WriteHeader(http.StatusEarlyHints)
			rw.Header().Del("Set-Cookie")
		case "trailer":
			fmt.Fprintln(rw, "body")
			flush(rw)
			rw.Header().Set(http.TrailerPrefix+"Set-Cookie", line)
		case "upgrade":
			conn, _, _ := http.NewResponseController(rw).Hijack()
			fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSet-Cookie: %s\r\n\r\n", line)
			conn.Close()
		default:
			rw.Header().Set("Set-Cookie", line)
			rw.Header().Set("Set-Cookie2", line)
		}
	}
	d.net.Mux.HandleFunc("/set/{how}", set)
	d.net.Mux.HandleFunc("/public/{how}", set)
	r := d.liveRun()
	for _, how := range []string{"header", "redirect", "hint", "trailer", "upgrade"} {
		for _, prefix := range []string{"", "h1."} {
			curl := "curl -s --http1.1 -D - https://" + prefix
			if how == "upgrade" {
				if curl = strings.Replace(curl, "-s", "-s -H 'Connection: Upgrade' -H 'Upgrade: websocket'", 1); prefix == "" {
					continue
				}
			}
			r.do(curl + "plain.test/set/" + how).says(how + "=leaked")
			r.do(curl+"dash.test/public/"+how).says("HTTP/1.1 ").omits("leaked", "HTTP/1.1 502")
			r.do(curl + "dash.test/echo").omits(how + "=")
		}
	}
	for _, how := range []string{"header", "redirect", "hint", "trailer"} {
		r.do("curl -s --http1.1 -D - https://dash.test/set/"+how).says("HTTP/1.1 ").omits("leaked", "HTTP/1.1 502")
	}
	r.do("curl -s --http1.1 -D - -H 'Connection: Upgrade' -H 'Upgrade: websocket' https://h1.dash.test/set/upgrade").says(" 101 ").omits("leaked")
	r.do("curl -s https://dash.test/echo").says("header=leaked; redirect=leaked").omits("hint", "trailer")
	r.do("curl -s https://h1.dash.test/echo").says("upgrade=leaked").omits("header")

	// A request that another rule allows has no cookies but those that pass, and its reply is scrubbed too.
	session := d.now().session
	d.net.Mux.HandleFunc("/public/page", func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, "<html lang=en>", session) })
	d.inside("curl -s -b 'session=mine; csrftoken=x' https://dash.test/public/page").says("<html lang=en>").omits(session)
	if got := d.lastCookies(); got != "csrftoken=x" {
		d.Errorf("a request out of scope had %q", got)
	}
	r.do("curl -si https://dash.test/public/csrftoken").says("csrftoken=leaked")
}

func TestCookiesOfTheSandboxShadowNone(t *testing.T) {
	d := signedInDashboard(t, dashPolicy)
	const own = "curl -s -H 'Cookie: session=mine; SESSION=mine; a=1, session=mine; csrftoken=mine; tz=UTC' https://dash.test/echo"
	kept := fmt.Sprintf("session=%s; csrftoken=%s; lang=en", d.now().session, d.now().csrf)
	for _, c := range [][2]string{{"", kept}, {`foreign = "pass"`, kept + "; tz=UTC"}} {
		d.policy(strings.Replace(dashPolicy, "cookies {", c[0]+"\ncookies {", 1))
		if d.inside(own).says("got session=", "; lang=en").omits(d.now().session); d.lastCookies() != c[1] {
			d.Errorf("with %q the site got %q", c[0], d.lastCookies())
		}
	}

	// A site that misses its cookie hands out a stranger's, which must not replace the user's.
	d.net.Mux.HandleFunc("/greet", func(rw http.ResponseWriter, _ *http.Request) {
		rw.Header().Set("Set-Cookie", "session=stranger; Domain=dash.test; Path=/; Secure")
	})
	r := d.liveRun()
	if r.do("curl -s -H 'Sec-Fetch-Site: cross-site' https://dash.test/greet").succeeds(); d.lastCookies() != "" {
		d.Errorf("another site's request had %q", d.lastCookies())
	}
	r.do(whoami).prints("you are Ada")
	r.do("curl -s https://dash.test/greet https://dash.test/echo").says("session=stranger")
}

func TestCookiesOfTheUserAreNotAProjects(t *testing.T) {
	d := signedInDashboard(t, dashPolicy)
	d.inside(whoami).prints("you are Ada")
	d.policy("")
	d.write("postern.hcl", strings.Replace(dashPolicy, "csrftoken", "session", 1))
	d.inside(whoami, "--trust").says("nobody has signed in")

	d.policy(databaseBlock)
	const refusal = "with a database, cookies can't be in a policy that the sandbox can write to"
	d.postern("serve", "--trust", "--socket", d.path("~/door")).exits(125).says(refusal)
	d.postern("logout", "--trust", "dash").fails().says(refusal)
}

func TestCookiesAreSharedByReplicas(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.makeReplicaKeys()
	w.newPostgres()
	d := newDashboard(w)
	w.policy(databaseBlock + dashPolicy + twoClients("", `credential "own" {
		hosts = ["own.dash.test"]
		cookies {}
	}`))
	d.importSession().succeeds().says("using the gateway's database")
	w.postern("login", "b/own", "--from", w.path("~/cookies.txt")).succeeds().says("with 1 of 4 cookies")
	one, two := w.beginReplica(), w.beginReplica()
	one.ready()
	two.ready()
	want := func(r *runningReplica, client, url, text string) {
		w.Helper()
		if got := r.get(client, url); !strings.Contains(got, text) || strings.Contains(got, d.now().session) {
			w.Errorf("%s got %q from %s, want %q", client, got, url, text)
		}
	}
	want(one, "b", "https://own.dash.test/whoami", "200 you are Ada")
	want(one, "a", "https://own.dash.test/whoami", "no rule allows it")
	want(one, "a", "https://dash.test/rotate", "200 rotated")
	want(two, "b", "https://dash.test/whoami", "200 you are Ada")
	w.postern("logout", "dash").succeeds()
	want(two, "a", "https://dash.test/whoami", "postern login dash")
}
