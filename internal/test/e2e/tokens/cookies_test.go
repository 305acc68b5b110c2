//go:build linux

package tokens

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

func signedInDashboard(t *testing.T, policy string) *dashboard {
	t.Parallel()
	d := newDashboard(e2e.NewWorld(t, false))
	d.Policy(policy)
	d.importSession().Succeeds().Says("with 3 of 4 cookies")
	return d
}

const whoami = "curl -sS https://dash.test/whoami"

func TestCookiesFromLoginToLogout(t *testing.T) {
	t.Parallel()
	d := newDashboard(e2e.NewWorld(t, false))
	d.Policy(dashPolicy)
	first, second := d.StartShell(), d.StartShell()
	first.Do(whoami).Says("nobody has signed in; run `postern login dash`")
	if got := d.Net.Requests(); len(got) > 0 {
		d.Errorf("with no cookies, the site got %v", got)
	}
	d.importSession().Succeeds().Omits("a sandbox can read")
	first.Do(whoami).Prints("you are Ada")

	// Each run follows the other's rotations.
	for _, r := range []e2e.Shell{first, second, first} {
		r.Do("curl -sSi https://dash.test/rotate").Says("rotated to", "csrftoken="+d.now().csrf).Omits(d.now().issued...)
	}
	second.Do(whoami).Prints("you are Ada")

	// A log-in that fails leaves the last one.
	d.Write("bad.txt", "dash.test\tFALSE\t/\tmade-up-value\t0\tsession\tmade-up-value\n")
	d.Postern("login", "dash", "--from", "bad.txt").Fails().Says("a sandbox can read bad.txt", "line 1: its fourth field").Omits("made-up-value")
	d.Outside(`printf 'dash.test\tFALSE\t/\tTRUE\t1\tsession\told\n' | ` + e2e.Binary() + " login dash --from -").Fails().Says("nothing has changed")
	d.Inside(whoami).Prints("you are Ada")

	d.Policy(strings.Replace(dashPolicy, "h1.dash.test", "other.dash.test", 1))
	d.Inside("curl -sS https://other.dash.test/whoami").Says("kept for other hosts; run `postern login dash`")
	d.Policy(dashPolicy)
	d.Inside(whoami).Prints("you are Ada")

	d.Postern("logout", "dash").Succeeds().Says("forgot the cookies of credential.dash")
	d.Inside(whoami).Says("run `postern login dash`")
	d.WantLogged(audit.Event{Kind: audit.Result, Reason: audit.NoSecret})
	first.Wait().Omits(d.now().issued...)
	second.Wait().Omits(d.now().issued...)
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
			e2e.Flush(rw)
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
	d.Net.Mux.HandleFunc("/set/{how}", set)
	d.Net.Mux.HandleFunc("/public/{how}", set)
	r := d.StartShell()
	for _, how := range []string{"header", "redirect", "hint", "trailer", "upgrade"} {
		for _, prefix := range []string{"", "h1."} {
			curl := "curl -s --http1.1 -D - https://" + prefix
			if how == "upgrade" {
				if curl = strings.Replace(curl, "-s", "-s -H 'Connection: Upgrade' -H 'Upgrade: websocket'", 1); prefix == "" {
					continue
				}
			}
			r.Do(curl + "plain.test/set/" + how).Says(how + "=leaked")
			r.Do(curl+"dash.test/public/"+how).Says("HTTP/1.1 ").Omits("leaked", "HTTP/1.1 502")
			r.Do(curl + "dash.test/echo").Omits(how + "=")
		}
	}
	for _, how := range []string{"header", "redirect", "hint", "trailer"} {
		r.Do("curl -s --http1.1 -D - https://dash.test/set/"+how).Says("HTTP/1.1 ").Omits("leaked", "HTTP/1.1 502")
	}
	r.Do("curl -s --http1.1 -D - -H 'Connection: Upgrade' -H 'Upgrade: websocket' https://h1.dash.test/set/upgrade").Says(" 101 ").Omits("leaked")
	r.Do("curl -s https://dash.test/echo").Says("header=leaked; redirect=leaked").Omits("hint", "trailer")
	r.Do("curl -s https://h1.dash.test/echo").Says("upgrade=leaked").Omits("header")

	// A request that another rule allows has no cookies but those that pass, and its reply is scrubbed too.
	session := d.now().session
	d.Net.Mux.HandleFunc("/public/page", func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, "<html lang=en>", session) })
	d.Inside("curl -s -b 'session=mine; csrftoken=x' https://dash.test/public/page").Says("<html lang=en>").Omits(session)
	if got := d.lastCookies(); got != "csrftoken=x" {
		d.Errorf("a request out of scope had %q", got)
	}
	r.Do("curl -si https://dash.test/public/csrftoken").Says("csrftoken=leaked")
}

func TestCookiesOfTheSandboxShadowNone(t *testing.T) {
	d := signedInDashboard(t, dashPolicy)
	const own = "curl -s -H 'Cookie: session=mine; SESSION=mine; a=1, session=mine; csrftoken=mine; tz=UTC' https://dash.test/echo"
	kept := fmt.Sprintf("session=%s; csrftoken=%s; lang=en", d.now().session, d.now().csrf)
	for _, c := range [][2]string{{"", kept}, {`foreign = "pass"`, kept + "; tz=UTC"}} {
		d.Policy(strings.Replace(dashPolicy, "cookies {", c[0]+"\ncookies {", 1))
		if d.Inside(own).Says("got session=", "; lang=en").Omits(d.now().session); d.lastCookies() != c[1] {
			d.Errorf("with %q the site got %q", c[0], d.lastCookies())
		}
	}

	// A site that misses its cookie hands out a stranger's, which must not replace the user's.
	d.Net.Mux.HandleFunc("/greet", func(rw http.ResponseWriter, _ *http.Request) {
		rw.Header().Set("Set-Cookie", "session=stranger; Domain=dash.test; Path=/; Secure")
	})
	r := d.StartShell()
	if r.Do("curl -s -H 'Sec-Fetch-Site: cross-site' https://dash.test/greet").Succeeds(); d.lastCookies() != "" {
		d.Errorf("another site's request had %q", d.lastCookies())
	}
	r.Do(whoami).Prints("you are Ada")
	r.Do("curl -s https://dash.test/greet https://dash.test/echo").Says("session=stranger")
}

func TestCookiesOfTheUserAreNotAProjects(t *testing.T) {
	d := signedInDashboard(t, dashPolicy)
	d.Inside(whoami).Prints("you are Ada")
	d.Policy("")
	d.Write("postern.hcl", strings.Replace(dashPolicy, "csrftoken", "session", 1))
	d.Inside(whoami, "--trust").Says("nobody has signed in")

	d.Policy(databaseBlock)
	const refusal = "with a database, cookies can't be in a policy that the sandbox can write to"
	d.Postern("serve", "--trust", "--socket", d.Path("~/door")).Exits(125).Says(refusal)
	d.Postern("logout", "--trust", "dash").Fails().Says(refusal)
}

func TestCookiesAreSharedByReplicas(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeReplicaKeys(w)
	newPostgres(w)
	d := newDashboard(w)
	w.Policy(databaseBlock + dashPolicy + twoClients("", `credential "own" {
		hosts = ["own.dash.test"]
		cookies {}
	}`))
	d.importSession().Succeeds().Says("using the gateway's database")
	w.Postern("login", "b/own", "--from", w.Path("~/cookies.txt")).Succeeds().Says("with 1 of 4 cookies")
	one, two := beginReplica(w), beginReplica(w)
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
	w.Postern("logout", "dash").Succeeds()
	want(two, "a", "https://dash.test/whoami", "postern login dash")
}
