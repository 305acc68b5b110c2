//go:build linux

package clients

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/postern/postern/internal/test/e2e"
)

func TestNpmsOwnRestrictionsHoldInside(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("npm")
	const install = "npm install --offline --no-audit --no-update-notifier"
	wantScriptRan := func(want bool) {
		w.Helper()
		if ran := os.Remove(w.Path("planted")) == nil; ran != want {
			w.Errorf("the script ran: %t, want %t", ran, want)
		}
	}
	w.Write("package.json", `{"scripts": {"postinstall": "touch planted"}}`)
	w.Write("~/.npmrc", "ignore-scripts=true\n//npm.test/:_authToken="+e2e.Key+"\n")
	for _, home := range []string{"ephemeral", "private"} {
		w.Policy(fmt.Sprintf("filesystem { home = %q }", home))
		w.Inside(install + " && cat ~/.npmrc").Succeeds().Omits(e2e.Key)
		wantScriptRan(false)
	}

	w.Must(os.Remove(w.Path("~/.npmrc")))
	w.Inside(install).Succeeds()
	wantScriptRan(true)

	w.Write("~/global", "ignore-scripts=true\n")
	w.Outside("NPM_CONFIG_GLOBALCONFIG=~/global " + e2e.Binary() + " run --use npm -- " + install).Succeeds()
	wantScriptRan(false)
	w.Outside("NPM_CONFIG_IGNORE_SCRIPTS=true " + e2e.Binary() + " run -- " + install).Succeeds()
	wantScriptRan(false)
}

func TestNpmWaitsForAReleaseToAgeInside(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("npm")
	version := `"%[1]s": {"name": "greet", "version": "%[1]s", "dist": {"tarball": "https://npm.test/greet-%[1]s.tgz"}}`
	serveFiles(w, "npm.test", map[string]string{"/greet": fmt.Sprintf(
		`{"name": "greet", "dist-tags": {"latest": "2.0.0"}, "versions": {%s, %s}, "time": {"1.0.0": "2020-01-01T00:00:00Z", "2.0.0": %q}}`,
		fmt.Sprintf(version, "1.0.0"), fmt.Sprintf(version, "2.0.0"), time.Now().UTC().Format(time.RFC3339))})
	for setting, want := range map[string]string{"min-release-age=7": "1.0.0", "": "2.0.0"} {
		w.Write("package.json", "{}")
		w.Write("~/.npmrc", "registry=https://npm.test/\n"+setting)
		w.Inside("npm install --package-lock-only --no-audit --no-update-notifier greet && cat package.json && rm package-lock.json", "--use", "npm").Says(`"^` + want)
	}
}

func TestPipsOwnRestrictionsHoldInside(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.NeedPython("pip")
	const install, refusal = "python3 -m pip install --no-index greet", "Could not find an activated virtualenv"
	w.Inside(install).Fails().Omits(refusal)
	w.Write("~/.config/pip/pip.conf", "[global]\nindex-url = https://me:"+e2e.Key+"@pypi.test/\nrequire-virtualenv = true\n")
	w.Inside(install + "; cat ~/.config/pip/pip.conf").Says(refusal).Omits(e2e.Key)
}
