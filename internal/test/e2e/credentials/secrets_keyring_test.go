//go:build linux

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// secretBusConfig names no service files, so that the bus starts nothing by itself.
const secretBusConfig = `<busconfig><type>session</type><listen>unix:path=%s</listen><auth>EXTERNAL</auth>
<policy context="default"><allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>`

// secretDaemon runs a server until the test ends.
func (w *world) secretDaemon(env []string, args ...string) *process {
	cmd := w.command(args...)
	cmd.Env = slices.Concat(w.env, env)
	cmd.Cancel = nil // it may be needed for longer than any one command takes
	cmd.WaitDelay = 0
	p := w.start(cmd)
	w.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return p
}

// startSessionBus gives the world a bus of its own, in its home.
func (w *world) startSessionBus() {
	w.need("dbus-daemon", "dbus-send", "gnome-keyring-daemon", "secret-tool")
	w.write("~/run/bus.conf", fmt.Sprintf(secretBusConfig, w.path("~/run/bus")))
	w.must(os.Chmod(w.path("~/run"), 0o700))
	// The bus serves only users that it can look up.
	w.write("~/run/passwd", strings.TrimSpace(w.outside(`echo "me:x:$(id -u):$(id -g)::$HOME:/bin/sh"`).stdout)+"\n")
	w.write("~/run/group", "")
	bus := w.secretDaemon([]string{"LD_PRELOAD=libnss_wrapper.so", "NSS_WRAPPER_PASSWD=" + w.path("~/run/passwd"), "NSS_WRAPPER_GROUP=" + w.path("~/run/group")},
		"dbus-daemon", "--nofork", "--print-address", "--config-file", w.path("~/run/bus.conf"))
	address, err := bus.stdout.ReadString('\n')
	if err != nil {
		w.Fatalf("the bus did not start: %s", bus.wait().stderr)
	}
	w.env = append(w.env, "XDG_RUNTIME_DIR="+w.path("~/run"), "DBUS_SESSION_BUS_ADDRESS="+strings.TrimSpace(address))
}

const askSecretService = "dbus-send --session --print-reply --dest=org.freedesktop.secrets /org/freedesktop/secrets org.freedesktop.Secret.Service."

// startKeyring starts GNOME Keyring with its login keyring open.
func (w *world) startKeyring() *process {
	p := w.secretDaemon(nil, "gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets")
	fmt.Fprint(p.stdin, "made-up password")
	p.stdin.Close()
	w.eventually("the keyring is up", func() bool {
		return strings.Contains(w.outside(askSecretService+"ReadAlias string:default").stdout, "/collection/login")
	})
	return p
}

func (w *world) stopKeyring(p *process) {
	w.must(p.cmd.Process.Kill())
	p.wait()
	w.eventually("the keyring is gone", func() bool {
		return strings.Contains(w.outside(askSecretService+"ReadAlias string:default").stderr, "ServiceUnknown")
	})
}

func (w *world) lockKeyring() {
	w.outside(askSecretService + "Lock array:objpath:/org/freedesktop/secrets/collection/login").succeeds()
}

func (w *world) wantKeysInKeyring(n int) {
	w.Helper()
	w.outside("secret-tool search --all service postern 2>&1 | grep -c AGE-SECRET-KEY").prints(fmt.Sprint(n))
}

func TestTheStoresKeyIsInTheKeyring(t *testing.T) {
	eachUser(t, func(w *world) {
		w.startSessionBus()
		keyring := w.startKeyring()
		for _, name := range w.setManyAtOnce() {
			w.sourceGives(fmt.Sprintf("store(%q)", name), "value-of-"+name)
		}
		w.wantKeysInKeyring(1)
		w.postern("secret", "list").succeeds().says("n7", "key is in the keyring")
		w.outside("grep -rl -e AGE-SECRET-KEY -e value-of ~").prints("")

		// The sandbox can't ask, though it is told where the bus is.
		w.policy(`environment { pass = ["*"] }`)
		w.inside("secret-tool search --all service postern").fails().omits("AGE-SECRET-KEY")

		// Without the address, the bus is looked for where systemd has it.
		w.env = slices.DeleteFunc(w.env, func(entry string) bool { return strings.HasPrefix(entry, "DBUS_") })
		w.sourceGives(`store("n0")`, "value-of-n0")

		// As docs/credentials/secrets.md moves the key to a file.
		w.outside(`cd ` + secretStoreDir + ` && secret-tool lookup service postern username "$(sed -n 's/^# public key: //p' key)" >>key`).succeeds()
		w.stopKeyring(keyring)
		w.postern("secret", "list").succeeds().says("key is in the file")
		w.sourceGives(`store("n1")`, "value-of-n1")
	})
}

func TestAKeyringThatFailsCostsNoKey(t *testing.T) {
	eachUser(t, func(w *world) {
		noBus := w.env
		w.startSessionBus()
		keyring := w.startKeyring()
		w.secretSet("api", key).succeeds()
		snapshot := func() string {
			return w.outside("find " + secretStoreDir + " -type f -exec sha256sum {} + | sort").stdout
		}
		before := snapshot()
		refuses := func(want string) {
			w.Helper()
			w.secretSet("api", "another").exits(1).says(want)
			w.sourceFails(`store("api")`).says(want).omits("secret set")
			// These two don't need the key.
			w.postern("secret", "list").succeeds().prints("api")
			w.postern("check").succeeds().omits("warning")
			if after := snapshot(); after != before {
				w.Errorf("%s: the store changed from\n%sto\n%s", want, before, after)
			}
		}

		w.lockKeyring()
		refuses("the keyring is locked")
		w.must(keyring.cmd.Process.Signal(syscall.SIGSTOP))
		refuses("did not answer within")
		w.stopKeyring(keyring)
		refuses("no Secret Service")
		withBus := w.env
		w.env = noBus
		refuses("no session bus")
		w.env = withBus

		w.startKeyring()
		w.wantKeysInKeyring(1)
		w.sourceGives(`store("api")`, key)

		w.outside("secret-tool clear service postern").succeeds()
		refuses("gone from the keyring")
		w.wantKeysInKeyring(0)
	})
}

func TestOnlyTheLackOfAKeyringPutsTheKeyInAFile(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("~/bin/dbus-launch", "#!/bin/sh\ntouch ~/launched\n")
		w.must(os.Chmod(w.path("~/bin/dbus-launch"), 0o755))
		w.env = append(w.env, "PATH="+w.path("~/bin")+":"+systemPath, "DISPLAY=:77")
		inFile := func(env ...string) {
			w.Helper()
			base := w.env
			w.env = slices.Concat(base, env)
			w.secretSet("api", key).succeeds().says("key is in the file")
			w.must(os.RemoveAll(w.path(secretStoreDir)))
			w.env = base
		}
		inFile()
		inFile("DBUS_SESSION_BUS_ADDRESS=autolaunch:")
		inFile("DBUS_SESSION_BUS_ADDRESS=unix:path=" + w.path("~/ended"))
		w.outside("test -e ~/launched").fails()
		w.startSessionBus()
		inFile()

		w.startKeyring()
		w.lockKeyring()
		w.secretSet("api", key).exits(1).says("the keyring is locked", "DBUS_SESSION_BUS_ADDRESS=none")
		w.outside("test -e " + secretStoreDir + "/key").fails()
		inFile("DBUS_SESSION_BUS_ADDRESS=none")
	})
}

func TestKeyringSource(t *testing.T) {
	eachUser(t, func(w *world) {
		const source = `keyring("my api", "me")`
		w.sourceFails(source).says("no session bus")
		w.startSessionBus()
		w.startKeyring()
		w.outside("printf not-this-one | secret-tool store --label x service 'my api' username you").succeeds()

		// The advice is followed to the letter.
		advice := strings.Split(w.sourceFails(source).stdout+"``", "`")[1]
		w.outside("printf " + key + " | " + advice).succeeds()
		w.sourceGives(source, key)
		w.outside("printf from-keytar | secret-tool store --label x service node account me").succeeds()
		w.sourceGives(`keyring("node", "me")`, "from-keytar")

		w.lockKeyring()
		w.sourceFails(source).says("the keyring is locked")
	})
}
