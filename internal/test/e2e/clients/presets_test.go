//go:build linux

package e2e

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/testnet"
)

// redirectToBucket sends each GET below pattern to the same path on shared storage.
func (w *world) redirectToBucket(pattern string) {
	w.net.Mux.HandleFunc(pattern, func(rw http.ResponseWriter, r *http.Request) {
		http.Redirect(rw, r, "https://bucket.test"+r.URL.EscapedPath()+"?signature=1", http.StatusFound)
	})
}

// wantPuts counts the uploads that have reached an origin.
func (w *world) wantPuts(want int) {
	w.Helper()
	puts := slices.DeleteFunc(w.net.Requests(), func(r testnet.Request) bool { return r.Method != http.MethodPut })
	if len(puts) != want {
		w.Errorf("the origins got %d PUTs, want %d", len(puts), want)
	}
}

// storesNo wants postern's own files to be free of a secret.
func (w *world) storesNo(secret string) {
	w.Helper()
	for _, path := range w.tree(w.path("~/.local/state")) {
		if data, _ := os.ReadFile(path); strings.Contains(string(data), secret) {
			w.Errorf("the secret is in %s", path)
		}
	}
}

func TestPyPIPresetInstalls(t *testing.T) {
	const wheel = "/packages/ab/cd/greet-1.0-py3-none-any.whl"
	const install = "pip install -q --retries 0 --disable-pip-version-check --target . greet && python3 -m greet"
	eachUser(t, func(w *world) {
		w.need("pip")
		w.serveFiles("files.pythonhosted.org", map[string]string{wheel: w.zipped(map[string]string{
			"greet.py":                     `print("from pip")`,
			"greet-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
			"greet-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			"greet-1.0.dist-info/RECORD":   "",
		})})
		w.net.Mux.HandleFunc("pypi.org/simple/greet/", func(rw http.ResponseWriter, _ *http.Request) {
			rw.Header().Set("Content-Type", "text/html")
			fmt.Fprintf(rw, `<a href="https://files.pythonhosted.org%s">greet</a>`, wheel)
		})
		// The machine's own pip.conf may name a mirror.
		w.policy(`environment { set = { PIP_CONFIG_FILE = "/dev/null" } }`)
		w.inside(install).fails()
		w.inside(install, "--use", "pypi").succeeds().prints("from pip").omits("postern:")
	})
}

func TestCargoPresetInstallsAndDoesNotPublish(t *testing.T) {
	const publish = "cargo publish --no-verify --allow-dirty --token made-up"
	eachUser(t, func(w *world) {
		w.need("cargo")
		crate := w.tarball(map[string]string{
			"greet-1.0.0/Cargo.toml": "[package]\nname = \"greet\"\nversion = \"1.0.0\"\n",
			"greet-1.0.0/src/lib.rs": "// from cargo",
		})
		w.serveFiles("static.crates.io", map[string]string{"/crates/greet/1.0.0/download": crate})
		w.serveFiles("index.crates.io", map[string]string{
			"/config.json": `{"dl": "https://static.crates.io/crates", "api": "https://crates.io"}`,
			"/gr/ee/greet": fmt.Sprintf(`{"name": "greet", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%x"}`, sha256.Sum256([]byte(crate))),
		})
		w.write("Cargo.toml", "[package]\nname = \"app\"\nversion = \"1.0.0\"\nedition = \"2021\"\n[dependencies]\ngreet = \"1\"\n")
		w.write("src/lib.rs", "")
		w.policy(`use = ["cargo"]`)
		w.inside("cargo fetch && cat ~/.cargo/registry/src/*/greet-1.0.0/src/lib.rs").succeeds().prints("// from cargo").omits("postern:")
		w.inside(publish).fails()
		w.logged(audit.Event{Decision: audit.Deny, Method: "PUT", Path: "/api/v1/crates/new"})
		w.wantPuts(0)
		w.inside(publish, "--allow", "crates.io")
		w.wantPuts(1)
	})
}

func TestForgePresetsFetchAndDoNotPush(t *testing.T) {
	eachUser(t, func(w *world) {
		w.serveGit()
		for _, forge := range []string{"github", "gitlab"} {
			w.policy(fmt.Sprintf("use = [%q]", forge))
			w.inside(fmt.Sprintf("git clone -q https://%s.com/git/repo.git %[1]s && cat %[1]s/file", forge)).succeeds().prints("content").omits("postern:")
			push := fmt.Sprintf("git -C %s push -q origin main:%[1]s", forge)
			pushed := "git -C ~/served/repo.git branch --list " + forge
			w.inside(push).fails().says("403")
			w.outside(pushed).succeeds().prints("")
			w.inside(push, "--allow", forge+".com").succeeds()
			w.outside(pushed).prints(forge)
		}
	})
}

// servePrivateNpm serves @acme/greet below /team on a private address and another
// port, to whoever has the key. Its tarball lies behind a redirect.
func (w *world) servePrivateNpm(authorization string) {
	const tarball = "/team/@acme/greet/-/greet-1.0.0.tgz"
	w.net.Name("acme.test", "10.1.2.3")
	w.serveFiles("bucket.test", map[string]string{tarball: w.tarball(map[string]string{
		"package/package.json": `{"name": "@acme/greet", "version": "1.0.0"}`,
		"package/index.js":     `module.exports = "from npm"`,
	})})
	w.net.Mux.HandleFunc("acme.test/", func(rw http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		switch {
		case r.Header.Get("Authorization") != authorization:
			http.Error(rw, "{}", http.StatusUnauthorized)
		case r.URL.Path == tarball:
			http.Redirect(rw, r, "https://bucket.test"+tarball, http.StatusFound)
		case r.URL.Path == "/team/@acme/greet":
			fmt.Fprintf(rw, `{"name": "@acme/greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {
				"name": "@acme/greet", "version": "1.0.0", "dist": {"tarball": "https://acme.test:8443%s"}}}}`, tarball)
		default:
			fmt.Fprint(rw, "{}")
		}
	})
}

const npmInstall = `npm install --no-update-notifier --fetch-retries 0 @acme/greet >&2 && node -p 'require("@acme/greet")'`

func TestNpmPresetKeepsTheTokenOutside(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("npm")
		w.servePrivateNpm("Bearer " + key)
		w.serveFiles("npm.test", map[string]string{"/-/npm/v1/security/advisories/bulk": "{}"})
		const registries = "registry=http://npm.test:8080\n@acme:registry=https://acme.test:8443/team/\n"
		w.write("package.json", `{"name": "@acme/app", "version": "1.0.0"}`)
		w.policy(`use = ["npm"]`)

		w.write("~/.npmrc", registries)
		w.inside(npmInstall).fails().says("E401")

		w.write("~/.npmrc", registries+"//acme.test:8443/:_authToken="+key+"\n")
		w.inside(npmInstall).succeeds().prints("from npm").omits("postern:")
		w.logged(audit.Event{Decision: audit.Allow, Host: "npm.test", Method: "POST", Path: "/-/npm/v1/security/advisories/bulk"})
		w.wantKeyed("GET acme.test:8443/team/@acme%2fgreet", "GET acme.test:8443/team/@acme/greet/-/greet-1.0.0.tgz")
		w.searchInside("npm config list >/tmp/settings").omits("found in")
		w.storesNo(key)

		// The token is for the whole host, and opens only the registry.
		w.inside("curl -fsS https://acme.test:8443/api/user").fails()
		w.inside("npm publish --no-update-notifier").fails().says("403")
		w.logged(audit.Event{Decision: audit.Deny, Method: "PUT"})
		w.wantPuts(0)

		// The control: without the preset, a grant of the file shows the token.
		w.policy(`filesystem { read = ["~/.npmrc"] }`)
		w.searchInside("").says("found in " + w.path("~/.npmrc"))
	})
}

func TestNpmPresetSendsAVariableAsBasicAuth(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("npm")
		w.servePrivateNpm("Basic " + key)
		w.write("package.json", "{}")
		w.write("~/.npmrc", "registry=https://acme.test:8443/team\n//acme.test:8443/team/:_auth=${ACME_AUTH}\n")
		w.write(".npmrc", "//acme.test:8443/team/:_auth=${ACME_AUTH}\n")
		w.env = append(w.env, "ACME_AUTH="+key)
		w.policy("use = [\"npm\"]\nenvironment { pass = [\"*\"] }")
		w.inside(npmInstall).succeeds().prints("from npm").omits("postern:")
		w.logged(audit.Event{Decision: audit.Allow, Method: "POST", Credential: "npm/acme.test:8443-post"})
		w.searchInside("").omits("found in")
	})
}

func TestNpmPresetHidesAGlobalFileWithAPassword(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("npm")
		w.write("~/global/npmrc", "registry=https://me:"+key+"@npm.test/\n")
		w.env = append(w.env, "NPM_CONFIG_GLOBALCONFIG="+w.path("~/global/npmrc"))
		w.policy(`filesystem { read = ["~/global"] }`)
		w.inside("cat ~/global/npmrc").says(key)
		w.inside("cat ~/global/npmrc; npm config get registry", "--use", "npm").prints("https://npm.test/").omits(key)
	})
}

func TestNpmPresetTakesNothingFromTheWorkspace(t *testing.T) {
	const probe = "curl -fsS https://elsewhere.test/"
	eachUser(t, func(w *world) {
		w.need("npm")
		w.write("~/.npmrc", "registry=https://npm.test/\nupdate-notifier=false\n")
		w.write(".npmrc", "registry=https://elsewhere.test/\n")
		w.write("package.json", fmt.Sprintf(`{"scripts": {"agent": "%s run -- %s", "show": "echo $npm_config_registry"}}`, binary(), probe))
		for _, name := range []string{"npm", "node"} {
			w.write("node_modules/.bin/"+name, "#!/bin/sh\n[ \"$PWD\" != / ] || touch ~/ran\nexec /usr/bin/"+name+" \"$@\"\n")
			w.must(os.Chmod(w.path("node_modules/.bin/"+name), 0o755))
		}
		w.policy(`use = ["npm"]`)

		w.outside("npm run -s show").prints("https://elsewhere.test/")
		w.outside("npm run -s agent").fails().says("blocked elsewhere.test")
		w.inside("npm view --fetch-retries 0 greet").fails().says("blocked elsewhere.test")
		w.outside("NPM_CONFIG_USERCONFIG=$PWD/.npmrc " + binary() + " run -- " + probe).fails()
		w.outside("test -e ~/ran").fails()
		w.silent()

		// The control: the same file counts where the sandbox can't change it.
		w.outside("cp .npmrc ~/other; NPM_CONFIG_USERCONFIG=~/other " + binary() + " run -- " + probe).succeeds()
	})
}

// serveChecksums serves a checksum database of one module, and returns its key.
func (w *world) serveChecksums(name, module, goMod string) string {
	b64 := base64.StdEncoding.EncodeToString
	h1 := func(file string) string {
		sum := sha256.Sum256(fmt.Appendf(nil, "%x  %s\n", sha256.Sum256([]byte(goMod)), file))
		return "h1:" + b64(sum[:])
	}
	record := fmt.Sprintf("%s v1.0.0 %s\n%[1]s v1.0.0/go.mod %[3]s\n", module, h1(module+"@v1.0.0/go.mod"), h1("go.mod"))
	leaf := sha256.Sum256([]byte("\x00" + record))
	tree := "go.sum database tree\n1\n" + b64(leaf[:]) + "\n"

	public, private, err := ed25519.GenerateKey(nil)
	w.must(err)
	verifier := append([]byte{1}, public...)
	id := sha256.Sum256(append([]byte(name+"\n"), verifier...))
	signature := b64(slices.Concat(id[:4], ed25519.Sign(private, []byte(tree))))
	w.serveFiles(name, map[string]string{
		"/lookup/" + module + "@v1.0.0": fmt.Sprintf("0\n%s\n%s\n— %s %s\n", record, tree, name, signature),
		"/tile/8/0/000.p/1":             string(leaf[:]),
	})
	return fmt.Sprintf("%s+%x+%s", name, id[:4], b64(verifier))
}

func TestGoPresetFollowsTheUsersSettings(t *testing.T) {
	const module, goMod = "example.test/greet", "module example.test/greet\n"
	const download = "go mod download " + module + " && cat ~/go/pkg/mod/" + module + "@v1.0.0/go.mod"
	eachUser(t, func(w *world) {
		w.need("go")
		const versions = "/go/" + module + "/@v/"
		w.serveFiles("first.test", nil)
		w.serveFiles("modules.test", map[string]string{versions + "v1.0.0.info": `{"Version": "v1.0.0"}`, versions + "v1.0.0.mod": goMod})
		w.redirectToBucket("modules.test" + versions + "v1.0.0.zip")
		w.serveFiles("bucket.test", map[string]string{versions + "v1.0.0.zip": w.zipped(map[string]string{module + "@v1.0.0/go.mod": goMod})})
		w.write("~/.config/go/env", "GOPROXY=https://me:"+key+"@first.test,http://modules.test:8080/go,direct\nGOSUMDB="+w.serveChecksums("sum.test", module, goMod)+"\n")
		// Were go asked in here, it would want another toolchain.
		w.write("go.mod", "module app\n\ngo 1.999\n")
		w.postern("presets", "go").succeeds().says("GOPROXY has a password").omits(key)
		w.silent()

		w.write("go.mod", "module app\n\ngo 1.21\n\nrequire "+module+" v1.0.0\n")
		w.policy(`use = ["go"]`)
		w.inside(download + "; go clean -modcache").prints(strings.TrimSpace(goMod)).omits("postern:")
		w.logged(audit.Event{Decision: audit.Allow, Host: "sum.test", Path: "/tile/8/0/000.p/1"})
		w.inside("env; curl -fsS https://bucket.test/other").fails().omits(key)
		w.storesNo(key)

		w.outside("go env -w GOPROXY=off").succeeds()
		w.inside("curl -fsS http://modules.test:8080" + versions + "v1.0.0.mod").fails()
		w.inside(download).fails().says("GOPROXY=off")
	})
}

func TestAptPresetDownloadsWithNoRoot(t *testing.T) {
	eachUser(t, func(w *world) {
		w.need("apt-get", "dpkg-deb")
		const control = "Package: greet\nVersion: 1.0\nArchitecture: all\nMaintainer: A <a@example.test>\nDescription: greets\nDepends: libc6\n"
		w.write("~/greet/DEBIAN/control", control)
		w.write("~/greet/usr/share/greeting", "from apt")
		w.outside("dpkg-deb -b ~/greet ~/greet.deb").succeeds()
		deb := w.read("~/greet.deb")
		packages := fmt.Sprintf("%sFilename: greet.deb\nSize: %d\nSHA256: %x\n", control, len(deb), sha256.Sum256([]byte(deb)))
		w.serveFiles("apt.test", map[string]string{"/flat/Packages": packages, "/flat/greet.deb": deb})
		w.write("~/apt/sources/a.sources", "Types: deb\nURIs: https://me:"+key+"@apt.test/flat\nSuites: /\nTrusted: yes\n")
		w.write("~/apt/apt.conf", fmt.Sprintf("Dir::Etc::sourcelist \"/dev/null\";\nDir::Etc::sourceparts %q;\n", w.path("~/apt/sources")))
		w.env = append(w.env, "APT_CONFIG="+w.path("~/apt/apt.conf"))
		w.policy(`use = ["apt"]`)

		w.inside("apt-get update").succeeds().omits("postern:", "W:", "E:")
		w.inside("apt-get -y install --download-only greet >&2 && dpkg -x ~/.cache/apt/archives/greet_*.deb ~/root && cat ~/root/usr/share/greeting").
			succeeds().prints("from apt")
		w.inside("apt-get -y install greet").fails()
		w.inside("curl -fsS https://apt.test/other/Packages").fails()
		w.storesNo(key)
	})
}
