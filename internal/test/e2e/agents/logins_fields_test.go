//go:build linux

package agents

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestNewLogInCantPassForARefresh(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		v := withLogIn(w)
		w.Inside(logIn).Succeeds()
		for _, grant := range []string{"grant_type=authorization_code&code=the-code", "code=the-code"} {
			w.Inside(loginShell + `token -d "` + grant + `&refresh_token=$(saved refresh_token)"`).Says("goes only with")
		}
		w.Inside(loginShell + `token -d "refresh_token=$(saved refresh_token)"`).Says("access_token")
		v.with(func() {
			if v.serial != 2 {
				w.Errorf("the vendor has made %d grants", v.serial)
			}
		})
	})
}

func TestTokenGoesOnlyInItsOwnFields(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		withLogIn(w)
		w.Inside(logIn + `token -d "code=the-code&token=$(saved access_token)"`).Says("takes no token in")
		w.Inside(logIn+`curl -sS https://auth.test/revoke -d "token=other&subject_token=$(saved refresh_token)"; use`).Says("takes no token in", "welcome")
	})
}

func TestNoKeyRidesBeforeAPlaceholder(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		withLogIn(w)
		w.Net.Mux.HandleFunc("api.test/echo", func(rw http.ResponseWriter, r *http.Request) { fmt.Fprint(rw, r.Header["Authorization"]) })
		const echo = `curl -sS https://api.test/echo -H "Authorization: %s $(saved access_token)";`
		w.Inside(logIn+fmt.Sprintf(echo+echo, "token", "someone-elses-key-0123456789,")).Says("[token sk-ant", "[sk-ant").Omits("someone")
	})
}

// A server may give a bot's tokens and a user's in one reply, and either pair by itself at a refresh.
func TestNestedTokensAreRefreshedAndRevoked(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		withLogInPolicy(w)
		var mu sync.Mutex
		var got []string
		pair := func(name string) string {
			return fmt.Sprintf(`"accessToken": "%[1]s-access-%[2]s", "refreshToken": "%[1]s-%[2]s"`, realPart, name)
		}
		w.Net.Mux.HandleFunc("auth.test/", func(rw http.ResponseWriter, r *http.Request) {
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
		w.Inside(logIn + `
			user=$(python3 -c "import json; print(json.load(open('$HOME/login'))['user']['refreshToken'])")
			curl -sS https://auth.test/revoke -d "token=$(saved accessToken)"
			for each in $user $(saved refreshToken) $user; do token -d "grant_type=refresh_token&refresh_token=$each"; done`).Omits(realPart)
		w.Postern("logout", "app").Succeeds()
		mu.Lock()
		defer mu.Unlock()
		want := []string{"/revoke access-bot", "/token user", "/token bot", "/token user2", "/revoke bot2", "/revoke user22"}
		if !slices.Equal(got, want) {
			w.Errorf("the server got %q, want %q", got, want)
		}
	})
}

func TestManyLogInsDontPushATokenOutOfScrubbing(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		withLogIn(w)
		asked, answer := make(chan bool, 1), make(chan bool)
		w.Net.Mux.HandleFunc("api.test/echo", func(rw http.ResponseWriter, r *http.Request) {
			asked <- true
			<-answer
			fmt.Fprint(rw, r.Header["Authorization"])
		})
		run := w.Start(w.Sandboxed(logIn + `curl -sS https://api.test/echo -H "Authorization: Bearer $(saved access_token)" &
			read _; token -d code=the-code $(yes https://auth.test/token | head -12) >/dev/null; echo done; wait`))
		e2e.Receive(w, asked)
		run.Proceed()
		run.Expect("done")
		close(answer)
		run.Wait().Says("[Bearer sk-ant-oat01-").Omits(realPart)
	})
}
