//go:build linux

package credentials

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

// secretBusConfig names no service files, so that the bus starts nothing by itself.
const secretBusConfig = `<busconfig><type>session</type><listen>unix:path=%s</listen><auth>EXTERNAL</auth>
<policy context="default"><allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>`

// startDaemon runs a server until the test ends.
func startDaemon(w *e2e.World, env []string, args ...string) *e2e.Process {
	cmd := w.Command(args...)
	cmd.Env = slices.Concat(w.Env, env)
	cmd.Cancel = nil // it may be needed for longer than any one command takes
	cmd.WaitDelay = 0
	p := w.Start(cmd)
	w.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return p
}

// startSessionBus gives the world a bus of its own, in its home.
func startSessionBus(w *e2e.World) {
	w.Need("dbus-daemon", "dbus-send", "gnome-keyring-daemon", "secret-tool")
	w.Write("~/run/bus.conf", fmt.Sprintf(secretBusConfig, w.Path("~/run/bus")))
	w.Must(os.Chmod(w.Path("~/run"), 0o700))
	// The bus serves only users that it can look up.
	w.Write("~/run/passwd", strings.TrimSpace(w.Outside(`echo "me:x:$(id -u):$(id -g)::$HOME:/bin/sh"`).Stdout)+"\n")
	w.Write("~/run/group", "")
	bus := startDaemon(w, []string{"LD_PRELOAD=libnss_wrapper.so", "NSS_WRAPPER_PASSWD=" + w.Path("~/run/passwd"), "NSS_WRAPPER_GROUP=" + w.Path("~/run/group")},
		"dbus-daemon", "--nofork", "--print-address", "--config-file", w.Path("~/run/bus.conf"))
	address, err := bus.Stdout.ReadString('\n')
	if err != nil {
		w.Fatalf("the bus did not start: %s", bus.Wait().Stderr)
	}
	w.Env = append(w.Env, "XDG_RUNTIME_DIR="+w.Path("~/run"), "DBUS_SESSION_BUS_ADDRESS="+strings.TrimSpace(address))
}

const askSecretService = "dbus-send --session --print-reply --dest=org.freedesktop.secrets /org/freedesktop/secrets org.freedesktop.Secret.Service."

// startKeyring starts GNOME Keyring with its login keyring open.
func startKeyring(w *e2e.World) *e2e.Process {
	p := startDaemon(w, nil, "gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets")
	fmt.Fprint(p.Stdin, "made-up password")
	p.Stdin.Close()
	w.Eventually("the keyring is up", func() bool {
		return strings.Contains(w.Outside(askSecretService+"ReadAlias string:default").Stdout, "/collection/login")
	})
	return p
}

func stopKeyring(w *e2e.World, p *e2e.Process) {
	w.Must(p.Cmd.Process.Kill())
	p.Wait()
	w.Eventually("the keyring is gone", func() bool {
		return strings.Contains(w.Outside(askSecretService+"ReadAlias string:default").Stderr, "ServiceUnknown")
	})
}

func lockKeyring(w *e2e.World) {
	w.Outside(askSecretService + "Lock array:objpath:/org/freedesktop/secrets/collection/login").Succeeds()
}

func wantKeysInKeyring(w *e2e.World, n int) {
	w.Helper()
	w.Outside("secret-tool search --all service postern 2>&1 | grep -c AGE-SECRET-KEY").Prints(fmt.Sprint(n))
}

func TestTheStoresKeyIsInTheKeyring(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		startSessionBus(w)
		keyring := startKeyring(w)
		for _, name := range setManyAtOnce(w) {
			sourceGives(w, fmt.Sprintf("store(%q)", name), "value-of-"+name)
		}
		wantKeysInKeyring(w, 1)
		w.Postern("secret", "list").Succeeds().Says("n7", "key is in the keyring")
		w.Outside("grep -rl -e AGE-SECRET-KEY -e value-of ~").Prints("")

		// The sandbox can't ask, though it is told where the bus is.
		w.Policy(`environment { pass = ["*"] }`)
		w.Inside("secret-tool search --all service postern").Fails().Omits("AGE-SECRET-KEY")

		// Without the address, the bus is looked for where systemd has it.
		w.Env = slices.DeleteFunc(w.Env, func(entry string) bool { return strings.HasPrefix(entry, "DBUS_") })
		sourceGives(w, `store("n0")`, "value-of-n0")

		// As docs/credentials/secrets.md moves the key to a file.
		w.Outside(`cd ` + secretStoreDir + ` && secret-tool lookup service postern username "$(sed -n 's/^# public key: //p' key)" >>key`).Succeeds()
		stopKeyring(w, keyring)
		w.Postern("secret", "list").Succeeds().Says("key is in the file")
		sourceGives(w, `store("n1")`, "value-of-n1")
	})
}

func TestAKeyringThatFailsCostsNoKey(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		noBus := w.Env
		startSessionBus(w)
		keyring := startKeyring(w)
		secretSet(w, "api", e2e.Key).Succeeds()
		snapshot := func() string {
			return w.Outside("find " + secretStoreDir + " -type f -exec sha256sum {} + | sort").Stdout
		}
		before := snapshot()
		refuses := func(want string) {
			w.Helper()
			secretSet(w, "api", "another").Exits(1).Says(want)
			sourceFails(w, `store("api")`).Says(want).Omits("secret set")
			// These two don't need the key.
			w.Postern("secret", "list").Succeeds().Prints("api")
			w.Postern("check").Succeeds().Omits("warning")
			if after := snapshot(); after != before {
				w.Errorf("%s: the store changed from\n%sto\n%s", want, before, after)
			}
		}

		lockKeyring(w)
		refuses("the keyring is locked")
		w.Must(keyring.Cmd.Process.Signal(syscall.SIGSTOP))
		refuses("did not answer within")
		stopKeyring(w, keyring)
		refuses("no Secret Service")
		withBus := w.Env
		w.Env = noBus
		refuses("no session bus")
		w.Env = withBus

		startKeyring(w)
		wantKeysInKeyring(w, 1)
		sourceGives(w, `store("api")`, e2e.Key)

		w.Outside("secret-tool clear service postern").Succeeds()
		refuses("gone from the keyring")
		wantKeysInKeyring(w, 0)
	})
}

func TestOnlyTheLackOfAKeyringPutsTheKeyInAFile(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/bin/dbus-launch", "#!/bin/sh\ntouch ~/launched\n")
		w.Must(os.Chmod(w.Path("~/bin/dbus-launch"), 0o755))
		w.Env = append(w.Env, "PATH="+w.Path("~/bin")+":"+e2e.SystemPath, "DISPLAY=:77")
		inFile := func(env ...string) {
			w.Helper()
			base := w.Env
			w.Env = slices.Concat(base, env)
			secretSet(w, "api", e2e.Key).Succeeds().Says("key is in the file")
			w.Must(os.RemoveAll(w.Path(secretStoreDir)))
			w.Env = base
		}
		inFile()
		inFile("DBUS_SESSION_BUS_ADDRESS=autolaunch:")
		inFile("DBUS_SESSION_BUS_ADDRESS=unix:path=" + w.Path("~/ended"))
		w.Outside("test -e ~/launched").Fails()
		startSessionBus(w)
		inFile()

		startKeyring(w)
		lockKeyring(w)
		secretSet(w, "api", e2e.Key).Exits(1).Says("the keyring is locked", "DBUS_SESSION_BUS_ADDRESS=none")
		w.Outside("test -e " + secretStoreDir + "/key").Fails()
		inFile("DBUS_SESSION_BUS_ADDRESS=none")
	})
}

func TestKeyringSource(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		const source = `keyring("my api", "me")`
		sourceFails(w, source).Says("no session bus")
		startSessionBus(w)
		startKeyring(w)
		w.Outside("printf not-this-one | secret-tool store --label x service 'my api' username you").Succeeds()

		// The advice is followed to the letter.
		advice := strings.Split(sourceFails(w, source).Stdout+"``", "`")[1]
		w.Outside("printf " + e2e.Key + " | " + advice).Succeeds()
		sourceGives(w, source, e2e.Key)
		w.Outside("printf from-keytar | secret-tool store --label x service node account me").Succeeds()
		sourceGives(w, `keyring("node", "me")`, "from-keytar")

		lockKeyring(w)
		sourceFails(w, source).Says("the keyring is locked")
	})
}
