//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/testnet"
)

// privateHome returns where the host keeps the home of a workspace that has had a run.
func (w *world) privateHome() string {
	w.Helper()
	for _, path := range w.tree(w.path("~/.local/state/postern")) {
		if filepath.Base(path) == "home" {
			return path
		}
	}
	w.Fatal("there is no private home")
	return ""
}

func TestEachJDKTrustsTheCA(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("java", "javac", "keytool")
		compileJava(w)
		w.write("Get.class", w.read("~/java/Get.class"))
		// A store in the format of JDK 18 and later, whose one root is the network's.
		w.outside(`keytool -importcert -noprompt -alias vendor -file $SSL_CERT_FILE -keystore cacerts -storepass unused \
			-J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE -J-Dkeystore.pkcs12.macAlgorithm=NONE`).succeeds()
		original := w.read("cacerts")

		const store = "/lib/security/cacerts"
		found := []string{"~/on-path", "~/chosen", "~/.asdf/installs/java/21", "~/granted/jdk-8/jre"}
		for _, jdk := range append(found, "~/.jdks/out-of-view", "vendored") {
			w.write(jdk+store, original)
		}
		for _, jdk := range []string{"~/on-path", "~/chosen", "vendored"} {
			w.write(jdk+"/bin/java", "")
			w.must(os.Chmod(w.path(jdk+"/bin/java"), 0o755))
		}
		w.env = append(w.env, "JAVA_HOME="+w.path("~/chosen"))
		w.env[0] += ":" + w.path("~/on-path/bin") + ":" + w.path("vendored/bin")
		w.policy(`allow "docs" {
			hosts   = ["docs.test"]
			inspect = true
		}
		filesystem { read = ["~/granted"] }`)

		// One that the command installs is found by the next run.
		w.inside("mkdir -p ~/.gradle/jdks && cp -R vendored ~/.gradle/jdks/21").succeeds()
		found = append(found, "~/.gradle/jdks/21")

		get := func(store string) string {
			return "java -Djavax.net.ssl.trustStore=" + w.path(store) + " Get https://docs.test/"
		}
		w.inside(get("cacerts")).fails().says("PKIX path building failed")
		w.inside(get(found[0] + store)).says(hello)
		w.inside(get("/run/postern/cacerts")).says(hello)
		for _, jdk := range found[1:] {
			w.inside("cmp " + found[0] + store + " " + jdk + store).succeeds()
		}
		w.inside("keytool -list -storepass changeit -keystore " + found[0] + store).succeeds().says("vendor,")

		w.inside("test ! -e ~/.jdks && cmp cacerts vendored" + store + " && rm -r vendored").succeeds()
		for _, path := range []string{found[0], w.privateHome() + "/.gradle/jdks/21"} {
			if w.read(path+store) != original {
				w.Errorf("the store in %s has changed on the host", path)
			}
		}
	})
}

func TestALinkInThePrivateHomeBringsNoKeyStoreIn(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("keytool")
		w.outside(`keytool -importcert -noprompt -alias outside-only -file $SSL_CERT_FILE -keystore ~/store -storetype JKS -storepass unused`).succeeds()
		w.allow("docs.test", true)
		const dir, search = "~/.jdks/21/lib/security", "grep -rls outside-only ~ /run/postern"
		w.inside("mkdir -p " + dir + " && ln -s ~/store " + dir + "/cacerts").succeeds()
		w.inside(search).prints("")

		control := w.privateHome() + dir[1:] + "/cacerts"
		w.must(os.Remove(control))
		w.write(control, w.read("~/store"))
		w.inside(search+"; grep -a -o postern-0 "+dir+"/cacerts").says("/security/cacerts", "postern-0")
	})
}

func TestRunsThatShareAHomeEachHaveTheirChromiumCA(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("chromium")
		servePage(w)
		w.allow("docs.test", true)
		before := w.tree(w.work)
		first := w.start(w.sandboxed("echo ready; read _; " + browse))
		first.expect("ready")

		// The controls are the second run: without the database, and without the variable.
		w.inside("rm ~/.pki/nssdb/cert9.db && " + browse).says("ERR_CERT_AUTHORITY_INVALID").omits(drawn)
		w.inside("unset CHROME_EXTRA_FLAGS; " + browse + " 2>&1").says("--no-sandbox").omits(drawn)

		first.proceed()
		first.wait().succeeds().says(drawn)
		if left, _ := os.ReadDir(w.privateHome() + "/.pki/nssdb"); len(left) > 0 {
			w.Errorf("the private home keeps %v", left)
		}
		if after := w.tree(w.work); !slices.Equal(after, before) {
			w.Errorf("the workspace now holds %q", after)
		}
	})
}

func TestTheNSSDirectoryGivesWay(t *testing.T) {
	eachUser(t, func(w *world) {
		const kind = "head -c 6 ~/.pki/nssdb/cert9.db"
		w.write("~/.pki/nssdb/cert9.db", "user's")
		w.allow("docs.test", true)
		// An earlier run has left a link where the directory goes.
		w.inside(kind + " && mv ~/.pki ~/old && ln -s $PWD ~/.pki").succeeds().prints("SQLite")
		w.inside(kind + " && ls -A").succeeds().prints("SQLite")

		w.policy(`filesystem { home = "ephemeral" }`)
		w.inside(kind, "--allow", "docs.test").prints("SQLite")
		w.policy(`filesystem { read = ["~/.pki"] }`)
		w.inside(kind, "--allow", "docs.test").prints("user's")
	})
}

func TestPythonKeepsItsOwnCustomization(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("own/sitecustomize.py", `print("customized"); mark = "marked"`)
		w.env = append(w.env, "PYTHONPATH="+w.path("own"))
		script := python(`import sitecustomize as s; print(getattr(s, "mark", "plain"))`)
		w.inside(script, "--allow", "docs.test").prints("plain")
		w.policy(`environment { pass = ["PYTHONPATH"] }`)
		r := w.inside(script, "--allow", "docs.test").prints("customized\nmarked")
		r.check(strings.TrimSpace(r.stderr) == "", "nothing on stderr")
	})
}

func TestKeyStoresInThePrivateHomeStopNoLaterRun(t *testing.T) {
	eachUser(t, func(w *world) {
		w.allow("docs.test", true)
		w.write("empty.jks", "\xfe\xed\xfe\xed\x00\x00\x00\x02"+strings.Repeat("\x00", 24))
		w.write("file", "the workspace's")
		// Inside, the workspace covers one of these paths, so this is done where the private home is kept.
		w.inside(`cp empty.jks ~`).succeeds()
		w.outside(`set -e; cd ~/.local/state/postern/workspaces/*/home; mv .pki old-pki; mv code old-code
			for path in .pki/nssdb/cert9.db/x code/app/file; do
				install -D empty.jks $path; dir=.jdks/${path##*/}/lib/security; mkdir -p $dir; ln -s ../../../../$path $dir/cacerts
			done
			for n in $(seq 50); do install -D empty.jks .gradle/jdks/$n/lib/security/cacerts; done`).succeeds()
		w.inside("cat file; echo; grep -l postern-0 ~/.gradle/jdks/*/lib/security/cacerts | wc -l").prints("the workspace's\n32")
	})
}

func TestAKeyStoreThatIsLeftAsItIsStaysClosedToRoot(t *testing.T) {
	t.Parallel()
	w := newWorld(t, true)
	w.outside("mkdir -p ~/jdk/lib/security && ln -s /etc/shadow ~/jdk/lib/security/cacerts").succeeds()
	w.policy(`filesystem { read = ["~/jdk"] }`)
	w.inside("cat /etc/shadow").fails().omits(testnet.Shadow)
	w.policy(`filesystem { read = ["~/jdk", "/etc/shadow"] }`)
	w.inside("cat /etc/shadow").says(testnet.Shadow)
}
