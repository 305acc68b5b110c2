//go:build linux

package credentials

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/secret/store"
	"github.com/postern/postern/internal/test/e2e"
)

const (
	secretStoreDir = "~/.local/state/postern/store"
	madeUpPEM      = "-----BEGIN MADE-UP KEY-----\nbWFkZS11cA==\nbWFkZS11cCB0b28=\n-----END MADE-UP KEY-----"
)

// keptIn is a policy whose credential for api.test has this source.
func keptIn(source string) string {
	return strings.Replace(e2e.Credential("api", "api.test", ""), `env("API_KEY")`, source, 1)
}

func secretSet(w *e2e.World, name, text string) e2e.Result {
	w.Helper()
	p := w.Start(w.Command(e2e.Binary(), "secret", "set", name))
	_, _ = io.WriteString(p.Stdin, text) // it may refuse before it reads
	return p.Wait()
}

// storedText reads the store of a world that has no keyring.
func storedText(w *e2e.World, name string) (string, error) {
	s, err := store.Open(w.Env)
	w.Must(err)
	data, err := s.Get(store.Secret, name)
	return string(data), err
}

func wantStored(w *e2e.World, name, want string) {
	w.Helper()
	if got, err := storedText(w, name); err != nil || got != want {
		w.Errorf("%s is %.100q, %v; want %.100q", name, got, err, want)
	}
}

// sourceGives wants a request from inside to bring this secret to the origin.
func sourceGives(w *e2e.World, source, want string) {
	w.Helper()
	w.Policy(keptIn(source))
	w.Inside("curl -sS https://api.test/").Prints("hello from api.test").Omits(want)
	if got := w.LastHeader("Authorization"); got != "Bearer "+want {
		w.Errorf("%s: the origin got %q, want %q", source, got, want)
	}
}

// sourceFails wants a 502 and no request. The result is what the sandbox was told.
func sourceFails(w *e2e.World, source string) e2e.Result {
	w.Helper()
	w.Policy(keptIn(source))
	before := len(w.Net.Requests())
	r := w.Inside(`curl -sS -w '%{http_code}' https://api.test/`, "--quiet").Says("502")
	for _, request := range w.Net.Requests()[before:] {
		r.Check(request.Host != "api.test", "no request")
	}
	return r
}

func TestAStoredSecretIsUsedAndNeverSeen(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		sourceFails(w, `store("my key")`).Says("postern secret set 'my key'")
		w.WantLogged(audit.Event{Reason: audit.NoSecret})
		w.Postern("check").Succeeds().Says("warning", "postern secret set 'my key'")
		w.Postern("secret", "list").Succeeds().Prints("").Says("no secrets")
		w.Outside("test -e " + secretStoreDir).Fails()

		secretSet(w, "my key", e2e.Key+"\r\n").Succeeds().Omits(e2e.Key)
		secretSet(w, "pem", madeUpPEM+"\n").Succeeds()
		wantStored(w, "pem", madeUpPEM)
		w.Postern("secret", "list").Prints("my key\npem").Says("in the file " + secretStoreDir + "/key").Omits(e2e.Key)
		w.Postern("check").Succeeds().Omits("warning")
		sourceGives(w, `store("my key")`, e2e.Key)
		sourceFails(w, `store("pem")`).Says("on one line").Omits("bWFkZS11cA")
		w.Outside("grep -rl " + e2e.Key + " ~; find " + secretStoreDir + " -perm /077").Prints("")

		// The control is the same search outside, and the file beside postern's state.
		w.Write("~/.local/state/other", "AGE-SECRET-KEY of another program")
		w.Policy(`filesystem { read = ["~/.local"] }`)
		w.Outside("grep -rl AGE-SECRET-KEY ~/.local").Says("/other", "/store/key")
		w.Inside("grep -rl AGE-SECRET-KEY ~/.local").Says("/other").Omits("/store/key")

		w.Postern("secret", "rm", "my key").Succeeds()
		w.Postern("secret", "rm", "my key").Exits(1).Says("no secret has that name")
		w.Postern("secret", "list").Prints("pem")
		sourceFails(w, `store("my key")`).Says("is not set")
	})
}

func TestTheStoreFollowsXDGAndStaysHidden(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/data/other", "AGE-SECRET-KEY of another program")
		w.Env = append(w.Env, "XDG_STATE_HOME="+w.Path("~/data"))
		secretSet(w, "api", e2e.Key).Succeeds().Says("~/data/postern/store/key")
		sourceGives(w, `store("api")`, e2e.Key)
		w.Policy(`filesystem { read = ["~/data"] }`)
		w.Inside("grep -rl AGE-SECRET-KEY ~/data").Says("/other").Omits("/store/key")
	})
}

func TestSettingASecretHelpsARunThatIsUnderWay(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy(keptIn(`store("api")`))
		p := w.Start(w.Sandboxed(`curl -s -o /dev/null -w '%{http_code}\n' https://api.test/; read _
			until curl -fs https://api.test/; do sleep 0.1; done`))
		p.Expect("502")
		secretSet(w, "api", e2e.Key).Succeeds()
		p.Proceed()
		p.Wait().Succeeds()
		w.WantKeySentTo("GET api.test/")
	})
}

func TestSecretCommandsRefuseBadInputWithoutShowingIt(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		secretSet(w, "api", "old-value").Succeeds()
		for _, args := range [][]string{
			{"set", "api", e2e.Key},
			{"set", "api", "--value=" + e2e.Key},
			{"set", "api", "-" + e2e.Key},
			{"set", "api", "--" + e2e.Key},
			{"set", "api", "-----BEGIN " + e2e.Key},
			{"set", "api=" + e2e.Key},
			{"api", e2e.Key},
			{e2e.Key},
			{"list", e2e.Key},
			{"rm", "api", e2e.Key},
			{"rm", e2e.Key},
			{"set"},
			{"set", ""},
			{},
		} {
			w.Postern(append([]string{"secret"}, args...)...).Exits(1).Says("postern secret").Omits(e2e.Key)
		}
		for text, want := range map[string]string{
			"\r\n": "is empty", e2e.Key + "\xff": "not text", strings.Repeat(e2e.Key, 4000): "at most 64 KiB",
		} {
			secretSet(w, "api", text).Exits(1).Says("nothing was stored", want).Omits(e2e.Key)
		}
		w.Policy(fmt.Sprintf("filesystem { read = [%q] }", e2e.Binary()))
		for _, args := range []string{"set api", "list", "rm api"} {
			w.Inside("echo new | " + e2e.Binary() + " secret " + args).Exits(1).Says("run it outside")
		}
		w.Postern("secret", "list").Prints("api")
		wantStored(w, "api", "old-value")
	})
}

func TestThePromptShowsNothing(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		long := strings.Repeat("0123456789", 600) // more than a terminal's line
		for _, c := range []struct{ keys, says, stored string }{
			{"oops\x15" + e2e.Key + "é\x7f\r", "stored;", e2e.Key},
			{"other\x03", "interrupted", e2e.Key},
			{"other\x1b[D\r", "control key", e2e.Key},
			{"\r", "is empty", e2e.Key},
			{long + "\r", "stored;", long},
			{strings.ReplaceAll(madeUpPEM, "\n", "\r") + "\r", "stored;", madeUpPEM},
		} {
			term := w.OnTerminal(w.Command("sh", "-c", e2e.Binary()+` secret set api; echo ended; read line; echo "the shell got [$line]"`))
			term.Await("Secret for api")
			term.Press(c.keys)
			term.Await(c.says)
			term.Await("ended")
			// The control: what is typed now does show.
			term.Press("shown\r")
			term.Await("shown\r\nthe shell got [shown]")
			e2e.Result{TB: w, Stdout: term.Text()}.Omits(e2e.Key, "oops", "other", "0123456789", "MADE-UP")
			wantStored(w, "api", c.stored)
		}
	})
}

func TestFirstUsesAtOnceAgreeOnOneKey(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		for _, name := range setManyAtOnce(w) {
			wantStored(w, name, "value-of-"+name)
		}
	})
}

// setManyAtOnce stores "value-of-NAME" under each name that it returns.
func setManyAtOnce(w *e2e.World) (names []string) {
	var all []*e2e.Process
	for i := range 8 {
		names = append(names, fmt.Sprint("n", i))
		all = append(all, w.Start(w.Command(e2e.Binary(), "secret", "set", names[i])))
		fmt.Fprint(all[i].Stdin, "value-of-"+names[i])
	}
	for _, p := range all {
		p.Stdin.Close()
	}
	for _, p := range all {
		p.Wait().Succeeds()
	}
	return names
}

func TestAProjectsPolicyMayUseOnlyEnvAndStore(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		for _, source := range []string{`keyring("s", "a")`, `vault("secret/app", "key")`} {
			w.Write("postern.hcl", keptIn(source))
			w.Inside("true", "--trust").Exits(125).Says("only from env() and store()")
			w.Postern("check").Exits(1).Says("only from env() and store()")
		}
		secretSet(w, "api", e2e.Key).Succeeds()
		w.Write("postern.hcl", keptIn(`store("api")`))
		w.Inside("curl -sS https://api.test/").Exits(125).Says("not trusted")
		w.WantKeySentTo()
		w.Postern("trust").Says(`store("api")`, "api.test")
		w.Inside("curl -sS https://api.test/", "--trust").Succeeds()
		w.WantKeySentTo("GET api.test/")
	})
}

func TestPasswordManagersAsCommands(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		for name, arguments := range map[string]string{"op": "[read][op://Work/API/credential]", "gh": "[auth][token]"} {
			w.Write("~/bin/"+name, fmt.Sprintf("#!/bin/sh\necho asked >>~/%s.log\n"+
				`[ "$(printf '[%%s]' "$@")" = '%s' ] && cat ~/%[1]s.key`, name, arguments))
			w.Must(os.Chmod(w.Path("~/bin/"+name), 0o755))
		}
		w.Env = append(w.Env, "PATH="+w.Path("~/bin")+":"+e2e.SystemPath)
		for name, source := range map[string]string{"op": `command("op read op://Work/API/credential")`, "gh": `command("gh auth token")`} {
			sourceFails(w, source).Says("the command "+name+" failed", "run it outside")
			w.Write("~/"+name+".key", e2e.Key+name+"\n")
			sourceGives(w, source, e2e.Key+name)

			// It is asked when a request needs it, and once.
			w.Write("~/"+name+".log", "")
			w.Inside("true").Succeeds()
			w.Outside("cat ~/" + name + ".log").Prints("")
			w.Inside("curl -fsS https://api.test/ && curl -fsS https://api.test/").Succeeds()
			w.Outside("cat ~/" + name + ".log").Prints("asked")
		}
	})
}
