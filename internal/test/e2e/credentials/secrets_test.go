//go:build linux

package e2e

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/secret/store"
)

const (
	secretStoreDir = "~/.local/state/postern/store"
	madeUpPEM      = "-----BEGIN MADE-UP KEY-----\nbWFkZS11cA==\nbWFkZS11cCB0b28=\n-----END MADE-UP KEY-----"
)

// keptIn is a policy whose credential for api.test has this source.
func keptIn(source string) string {
	return strings.Replace(credential("api", "api.test", ""), `env("API_KEY")`, source, 1)
}

func (w *world) secretSet(name, text string) result {
	w.Helper()
	p := w.start(w.command(binary(), "secret", "set", name))
	_, _ = io.WriteString(p.stdin, text) // it may refuse before it reads
	return p.wait()
}

// storedText reads the store of a world that has no keyring.
func (w *world) storedText(name string) (string, error) {
	s, err := store.Open(w.env)
	w.must(err)
	data, err := s.Get(store.Secret, name)
	return string(data), err
}

func (w *world) wantStored(name, want string) {
	w.Helper()
	if got, err := w.storedText(name); err != nil || got != want {
		w.Errorf("%s is %.100q, %v; want %.100q", name, got, err, want)
	}
}

// sourceGives wants a request from inside to bring this secret to the origin.
func (w *world) sourceGives(source, want string) {
	w.Helper()
	w.policy(keptIn(source))
	w.inside("curl -sS https://api.test/").prints("hello from api.test").omits(want)
	if got := w.lastHeader("Authorization"); got != "Bearer "+want {
		w.Errorf("%s: the origin got %q, want %q", source, got, want)
	}
}

// sourceFails wants a 502 and no request. The result is what the sandbox was told.
func (w *world) sourceFails(source string) result {
	w.Helper()
	w.policy(keptIn(source))
	before := len(w.net.Requests())
	r := w.inside(`curl -sS -w '%{http_code}' https://api.test/`, "--quiet").says("502")
	for _, request := range w.net.Requests()[before:] {
		r.check(request.Host != "api.test", "no request")
	}
	return r
}

func TestAStoredSecretIsUsedAndNeverSeen(t *testing.T) {
	eachUser(t, func(w *world) {
		w.sourceFails(`store("my key")`).says("postern secret set 'my key'")
		w.logged(audit.Event{Reason: audit.NoSecret})
		w.postern("check").succeeds().says("warning", "postern secret set 'my key'")
		w.postern("secret", "list").succeeds().prints("").says("no secrets")
		w.outside("test -e " + secretStoreDir).fails()

		w.secretSet("my key", key+"\r\n").succeeds().omits(key)
		w.secretSet("pem", madeUpPEM+"\n").succeeds()
		w.wantStored("pem", madeUpPEM)
		w.postern("secret", "list").prints("my key\npem").says("in the file " + secretStoreDir + "/key").omits(key)
		w.postern("check").succeeds().omits("warning")
		w.sourceGives(`store("my key")`, key)
		w.sourceFails(`store("pem")`).says("on one line").omits("bWFkZS11cA")
		w.outside("grep -rl " + key + " ~; find " + secretStoreDir + " -perm /077").prints("")

		// The control is the same search outside, and the file beside postern's state.
		w.write("~/.local/state/other", "AGE-SECRET-KEY of another program")
		w.policy(`filesystem { read = ["~/.local"] }`)
		w.outside("grep -rl AGE-SECRET-KEY ~/.local").says("/other", "/store/key")
		w.inside("grep -rl AGE-SECRET-KEY ~/.local").says("/other").omits("/store/key")

		w.postern("secret", "rm", "my key").succeeds()
		w.postern("secret", "rm", "my key").exits(1).says("no secret has that name")
		w.postern("secret", "list").prints("pem")
		w.sourceFails(`store("my key")`).says("is not set")
	})
}

func TestTheStoreFollowsXDGAndStaysHidden(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("~/data/other", "AGE-SECRET-KEY of another program")
		w.env = append(w.env, "XDG_STATE_HOME="+w.path("~/data"))
		w.secretSet("api", key).succeeds().says("~/data/postern/store/key")
		w.sourceGives(`store("api")`, key)
		w.policy(`filesystem { read = ["~/data"] }`)
		w.inside("grep -rl AGE-SECRET-KEY ~/data").says("/other").omits("/store/key")
	})
}

func TestSettingASecretHelpsARunThatIsUnderWay(t *testing.T) {
	eachUser(t, func(w *world) {
		w.policy(keptIn(`store("api")`))
		p := w.start(w.sandboxed(`curl -s -o /dev/null -w '%{http_code}\n' https://api.test/; read _
			until curl -fs https://api.test/; do sleep 0.1; done`))
		p.expect("502")
		w.secretSet("api", key).succeeds()
		p.proceed()
		p.wait().succeeds()
		w.wantKeyed("GET api.test/")
	})
}

func TestSecretCommandsRefuseBadInputWithoutShowingIt(t *testing.T) {
	eachUser(t, func(w *world) {
		w.secretSet("api", "old-value").succeeds()
		for _, args := range [][]string{
			{"set", "api", key},
			{"set", "api", "--value=" + key},
			{"set", "api", "-" + key},
			{"set", "api", "--" + key},
			{"set", "api", "-----BEGIN " + key},
			{"set", "api=" + key},
			{"api", key},
			{key},
			{"list", key},
			{"rm", "api", key},
			{"rm", key},
			{"set"},
			{"set", ""},
			{},
		} {
			w.postern(append([]string{"secret"}, args...)...).exits(1).says("postern secret").omits(key)
		}
		for text, want := range map[string]string{
			"\r\n": "is empty", key + "\xff": "not text", strings.Repeat(key, 4000): "at most 64 KiB",
		} {
			w.secretSet("api", text).exits(1).says("nothing was stored", want).omits(key)
		}
		w.policy(fmt.Sprintf("filesystem { read = [%q] }", binary()))
		for _, args := range []string{"set api", "list", "rm api"} {
			w.inside("echo new | " + binary() + " secret " + args).exits(1).says("run it outside")
		}
		w.postern("secret", "list").prints("api")
		w.wantStored("api", "old-value")
	})
}

func TestThePromptShowsNothing(t *testing.T) {
	eachUser(t, func(w *world) {
		long := strings.Repeat("0123456789", 600) // more than a terminal's line
		for _, c := range []struct{ keys, says, stored string }{
			{"oops\x15" + key + "é\x7f\r", "stored;", key},
			{"other\x03", "interrupted", key},
			{"other\x1b[D\r", "control key", key},
			{"\r", "is empty", key},
			{long + "\r", "stored;", long},
			{strings.ReplaceAll(madeUpPEM, "\n", "\r") + "\r", "stored;", madeUpPEM},
		} {
			term := w.onTerminal(w.command("sh", "-c", binary()+` secret set api; echo ended; read line; echo "the shell got [$line]"`))
			term.await("Secret for api")
			term.press(c.keys)
			term.await(c.says)
			term.await("ended")
			// The control: what is typed now does show.
			term.press("shown\r")
			term.await("shown\r\nthe shell got [shown]")
			result{TB: w, stdout: term.text()}.omits(key, "oops", "other", "0123456789", "MADE-UP")
			w.wantStored("api", c.stored)
		}
	})
}

func TestFirstUsesAtOnceAgreeOnOneKey(t *testing.T) {
	eachUser(t, func(w *world) {
		for _, name := range w.setManyAtOnce() {
			w.wantStored(name, "value-of-"+name)
		}
	})
}

// setManyAtOnce stores "value-of-NAME" under each name that it returns.
func (w *world) setManyAtOnce() (names []string) {
	var all []*process
	for i := range 8 {
		names = append(names, fmt.Sprint("n", i))
		all = append(all, w.start(w.command(binary(), "secret", "set", names[i])))
		fmt.Fprint(all[i].stdin, "value-of-"+names[i])
	}
	for _, p := range all {
		p.stdin.Close()
	}
	for _, p := range all {
		p.wait().succeeds()
	}
	return names
}

func TestAProjectsPolicyMayUseOnlyEnvAndStore(t *testing.T) {
	eachUser(t, func(w *world) {
		for _, source := range []string{`keyring("s", "a")`, `vault("secret/app", "key")`} {
			w.write("postern.hcl", keptIn(source))
			w.inside("true", "--trust").exits(125).says("only from env() and store()")
			w.postern("check").exits(1).says("only from env() and store()")
		}
		w.secretSet("api", key).succeeds()
		w.write("postern.hcl", keptIn(`store("api")`))
		w.inside("curl -sS https://api.test/").exits(125).says("not trusted")
		w.wantKeyed()
		w.postern("trust").says(`store("api")`, "api.test")
		w.inside("curl -sS https://api.test/", "--trust").succeeds()
		w.wantKeyed("GET api.test/")
	})
}

func TestPasswordManagersAsCommands(t *testing.T) {
	eachUser(t, func(w *world) {
		for name, arguments := range map[string]string{"op": "[read][op://Work/API/credential]", "gh": "[auth][token]"} {
			w.write("~/bin/"+name, fmt.Sprintf("#!/bin/sh\necho asked >>~/%s.log\n"+
				`[ "$(printf '[%%s]' "$@")" = '%s' ] && cat ~/%[1]s.key`, name, arguments))
			w.must(os.Chmod(w.path("~/bin/"+name), 0o755))
		}
		w.env = append(w.env, "PATH="+w.path("~/bin")+":"+systemPath)
		for name, source := range map[string]string{"op": `command("op read op://Work/API/credential")`, "gh": `command("gh auth token")`} {
			w.sourceFails(source).says("the command "+name+" failed", "run it outside")
			w.write("~/"+name+".key", key+name+"\n")
			w.sourceGives(source, key+name)

			// It is asked when a request needs it, and once.
			w.write("~/"+name+".log", "")
			w.inside("true").succeeds()
			w.outside("cat ~/" + name + ".log").prints("")
			w.inside("curl -fsS https://api.test/ && curl -fsS https://api.test/").succeeds()
			w.outside("cat ~/" + name + ".log").prints("asked")
		}
	})
}
