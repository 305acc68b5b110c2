//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
)

func TestNewLogInCantPassForARefresh(t *testing.T) {
	eachUser(t, func(w *world) {
		v := w.withLogIn()
		w.inside(logIn).succeeds()
		for _, grant := range []string{"grant_type=authorization_code&code=the-code", "code=the-code"} {
			w.inside(loginShell + `token -d "` + grant + `&refresh_token=$(saved refresh_token)"`).says("goes only with")
		}
		w.inside(loginShell + `token -d "refresh_token=$(saved refresh_token)"`).says("access_token")
		v.with(func() {
			if v.serial != 2 {
				w.Errorf("the vendor has made %d grants", v.serial)
			}
		})
	})
}

func TestTokenGoesOnlyInItsOwnFields(t *testing.T) {
	eachUser(t, func(w *world) {
		w.withLogIn()
		w.inside(logIn + `token -d "code=the-code&token=$(saved access_token)"`).says("takes no token in")
		w.inside(logIn+`curl -sS https://auth.test/revoke -d "token=other&subject_token=$(saved refresh_token)"; use`).says("takes no token in", "welcome")
	})
}

func TestNoKeyRidesBeforeAPlaceholder(t *testing.T) {
	eachUser(t, func(w *world) {
		w.withLogIn()
		w.net.Mux.HandleFunc("api.test/echo", func(rw http.ResponseWriter, r *http.Request) { fmt.Fprint(rw, r.Header["Authorization"]) })
		const echo = `curl -sS https://api.test/echo -H "Authorization: %s $(saved access_token)";`
		w.inside(logIn+fmt.Sprintf(echo+echo, "token", "someone-elses-key-0123456789,")).says("[token sk-ant", "[sk-ant").omits("someone")
	})
}

// A server may give a bot's tokens and a user's in one reply, and either pair by itself at a refresh.
func TestNestedTokensAreRefreshedAndRevoked(t *testing.T) {
	eachUser(t, func(w *world) {
		w.withLogInPolicy()
		var mu sync.Mutex
		var got []string
		pair := func(name string) string {
			return fmt.Sprintf(`"accessToken": "%[1]s-access-%[2]s", "refreshToken": "%[1]s-%[2]s"`, realPart, name)
		}
		w.net.Mux.HandleFunc("auth.test/", func(rw http.ResponseWriter, r *http.Request) {
			if r.FormValue("code") != "" {
				fmt.Fprintf(rw, `{%s, "user": {%s}}`, pair("bot"), pair("user"))
				return
			}
			name := strings.TrimPrefix(r.FormValue("refresh_token")+r.FormValue("token"), realPart+"-")
			mu.Lock()
			defer mu.Unlock()
			got = append(got, r.URL.Path+" "+name)
			fmt.Fprintf(rw, "{%s}", pair(name+"2"))
		})
		w.inside(logIn + `
			user=$(python3 -c "import json; print(json.load(open('$HOME/login'))['user']['refreshToken'])")
			curl -sS https://auth.test/revoke -d "token=$(saved accessToken)"
			for each in $user $(saved refreshToken) $user; do token -d "grant_type=refresh_token&refresh_token=$each"; done`).omits(realPart)
		w.postern("logout", "app").succeeds()
		mu.Lock()
		defer mu.Unlock()
		want := []string{"/revoke access-bot", "/token user", "/token bot", "/token user2", "/revoke bot2", "/revoke user22"}
		if !slices.Equal(got, want) {
			w.Errorf("the server got %q, want %q", got, want)
		}
	})
}

func TestManyLogInsDontPushATokenOutOfScrubbing(t *testing.T) {
	eachUser(t, func(w *world) {
		w.withLogIn()
		asked, answer := make(chan bool, 1), make(chan bool)
		w.net.Mux.HandleFunc("api.test/echo", func(rw http.ResponseWriter, r *http.Request) {
			asked <- true
			<-answer
			fmt.Fprint(rw, r.Header["Authorization"])
		})
		run := w.start(w.sandboxed(logIn + `curl -sS https://api.test/echo -H "Authorization: Bearer $(saved access_token)" &
			read _; token -d code=the-code $(yes https://auth.test/token | head -12) >/dev/null; echo done; wait`))
		receive(w, asked)
		run.proceed()
		run.expect("done")
		close(answer)
		run.wait().says("[Bearer sk-ant-oat01-").omits(realPart)
	})
}
