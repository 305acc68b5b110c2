//go:build linux

package clients

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

// privateHome returns where the host keeps the home of a workspace that has had a run.
func privateHome(w *e2e.World) string {
	w.Helper()
	for _, path := range w.ListFiles(w.Path("~/.local/state/postern")) {
		if filepath.Base(path) == "home" {
			return path
		}
	}
	w.Fatal("there is no private home")
	return ""
}

func TestEachJDKTrustsTheCA(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("java", "javac", "keytool")
		compileJava(w)
		w.Write("Get.class", w.Read("~/java/Get.class"))
		// A store in the format of JDK 18 and later, whose one root is the network's.
		w.Outside(`keytool -importcert -noprompt -alias vendor -file $SSL_CERT_FILE -keystore cacerts -storepass unused \
			-J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE -J-Dkeystore.pkcs12.macAlgorithm=NONE`).Succeeds()
		original := w.Read("cacerts")

		const store = "/lib/security/cacerts"
		found := []string{"~/on-path", "~/chosen", "~/.asdf/installs/java/21", "~/granted/jdk-8/jre"}
		for _, jdk := range append(found, "~/.jdks/out-of-view", "vendored") {
			w.Write(jdk+store, original)
		}
		for _, jdk := range []string{"~/on-path", "~/chosen", "vendored"} {
			w.Write(jdk+"/bin/java", "")
			w.Must(os.Chmod(w.Path(jdk+"/bin/java"), 0o755))
		}
		w.Env = append(w.Env, "JAVA_HOME="+w.Path("~/chosen"))
		w.Env[0] += ":" + w.Path("~/on-path/bin") + ":" + w.Path("vendored/bin")
		w.Policy(`allow "docs" {
			hosts   = ["docs.test"]
			inspect = true
		}
		filesystem { read = ["~/granted"] }`)

		// One that the command installs is found by the next run.
		w.Inside("mkdir -p ~/.gradle/jdks && cp -R vendored ~/.gradle/jdks/21").Succeeds()
		found = append(found, "~/.gradle/jdks/21")

		get := func(store string) string {
			return "java -Djavax.net.ssl.trustStore=" + w.Path(store) + " Get https://docs.test/"
		}
		w.Inside(get("cacerts")).Fails().Says("PKIX path building failed")
		w.Inside(get(found[0] + store)).Says(hello)
		w.Inside(get("/run/postern/cacerts")).Says(hello)
		for _, jdk := range found[1:] {
			w.Inside("cmp " + found[0] + store + " " + jdk + store).Succeeds()
		}
		w.Inside("keytool -list -storepass changeit -keystore " + found[0] + store).Succeeds().Says("vendor,")

		w.Inside("test ! -e ~/.jdks && cmp cacerts vendored" + store + " && rm -r vendored").Succeeds()
		for _, path := range []string{found[0], privateHome(w) + "/.gradle/jdks/21"} {
			if w.Read(path+store) != original {
				w.Errorf("the store in %s has changed on the host", path)
			}
		}
	})
}

func TestALinkInThePrivateHomeBringsNoKeyStoreIn(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("keytool")
		w.Outside(`keytool -importcert -noprompt -alias outside-only -file $SSL_CERT_FILE -keystore ~/store -storetype JKS -storepass unused`).Succeeds()
		allowHosts(w, "docs.test", true)
		const dir, search = "~/.jdks/21/lib/security", "grep -rls outside-only ~ /run/postern"
		w.Inside("mkdir -p " + dir + " && ln -s ~/store " + dir + "/cacerts").Succeeds()
		w.Inside(search).Prints("")

		control := privateHome(w) + dir[1:] + "/cacerts"
		w.Must(os.Remove(control))
		w.Write(control, w.Read("~/store"))
		w.Inside(search+"; grep -a -o postern-0 "+dir+"/cacerts").Says("/security/cacerts", "postern-0")
	})
}

func TestRunsThatShareAHomeEachHaveTheirChromiumCA(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("chromium")
		servePage(w)
		allowHosts(w, "docs.test", true)
		before := w.ListFiles(w.Work)
		first := w.Start(w.Sandboxed("echo ready; read _; " + browse))
		first.Expect("ready")

		// The controls are the second run: without the database, and without the variable.
		w.Inside("rm ~/.pki/nssdb/cert9.db && " + browse).Says("ERR_CERT_AUTHORITY_INVALID").Omits(drawn)
		w.Inside("unset CHROME_EXTRA_FLAGS; " + browse + " 2>&1").Says("--no-sandbox").Omits(drawn)

		first.Proceed()
		first.Wait().Succeeds().Says(drawn)
		if left, _ := os.ReadDir(privateHome(w) + "/.pki/nssdb"); len(left) > 0 {
			w.Errorf("the private home keeps %v", left)
		}
		if after := w.ListFiles(w.Work); !slices.Equal(after, before) {
			w.Errorf("the workspace now holds %q", after)
		}
	})
}

func TestTheNSSDirectoryGivesWay(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		const kind = "head -c 6 ~/.pki/nssdb/cert9.db"
		w.Write("~/.pki/nssdb/cert9.db", "user's")
		allowHosts(w, "docs.test", true)
		// An earlier run has left a link where the directory goes.
		w.Inside(kind + " && mv ~/.pki ~/old && ln -s $PWD ~/.pki").Succeeds().Prints("SQLite")
		w.Inside(kind + " && ls -A").Succeeds().Prints("SQLite")

		w.Policy(`filesystem { home = "ephemeral" }`)
		w.Inside(kind, "--allow", "docs.test").Prints("SQLite")
		w.Policy(`filesystem { read = ["~/.pki"] }`)
		w.Inside(kind, "--allow", "docs.test").Prints("user's")
	})
}

func TestPythonKeepsItsOwnCustomization(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("own/sitecustomize.py", `print("customized"); mark = "marked"`)
		w.Env = append(w.Env, "PYTHONPATH="+w.Path("own"))
		script := e2e.Python(`import sitecustomize as s; print(getattr(s, "mark", "plain"))`)
		w.Inside(script, "--allow", "docs.test").Prints("plain")
		w.Policy(`environment { pass = ["PYTHONPATH"] }`)
		r := w.Inside(script, "--allow", "docs.test").Prints("customized\nmarked")
		r.Check(strings.TrimSpace(r.Stderr) == "", "nothing on stderr")
	})
}

func TestKeyStoresInThePrivateHomeStopNoLaterRun(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		allowHosts(w, "docs.test", true)
		w.Write("empty.jks", "\xfe\xed\xfe\xed\x00\x00\x00\x02"+strings.Repeat("\x00", 24))
		w.Write("file", "the workspace's")
		// Inside, the workspace covers one of these paths, so this is done where the private home is kept.
		w.Inside(`cp empty.jks ~`).Succeeds()
		w.Outside(`set -e; cd ~/.local/state/postern/workspaces/*/home; mv .pki old-pki; mv code old-code
			for path in .pki/nssdb/cert9.db/x code/app/file; do
				install -D empty.jks $path; dir=.jdks/${path##*/}/lib/security; mkdir -p $dir; ln -s ../../../../$path $dir/cacerts
			done
			for n in $(seq 50); do install -D empty.jks .gradle/jdks/$n/lib/security/cacerts; done`).Succeeds()
		w.Inside("cat file; echo; grep -l postern-0 ~/.gradle/jdks/*/lib/security/cacerts | wc -l").Prints("the workspace's\n32")
	})
}

func TestAKeyStoreThatIsLeftAsItIsStaysClosedToRoot(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, true)
	w.Outside("mkdir -p ~/jdk/lib/security && ln -s /etc/shadow ~/jdk/lib/security/cacerts").Succeeds()
	w.Policy(`filesystem { read = ["~/jdk"] }`)
	w.Inside("cat /etc/shadow").Fails().Omits(testnet.Shadow)
	w.Policy(`filesystem { read = ["~/jdk", "/etc/shadow"] }`)
	w.Inside("cat /etc/shadow").Says(testnet.Shadow)
}
