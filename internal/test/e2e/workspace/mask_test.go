//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

const (
	fileKey = "x7Kq9vLm2Zp4Rt8Wb3Nc"
	// findKey counts the files inside that have fileKey, and holds it only in two halves.
	findKey = `grep -rls "$(echo x7Kq9vLm2Z)p4Rt8Wb3Nc" . /run/postern | wc -l`
)

var secretFiles = map[string]string{
	".env": "PORT=3000\nDEBUG=true\nAPI_KEY=%s\n", "api/prod.env": "URL=postgres://app:%s@db/shop\n", ".dev.vars": "A=%s", "infra/terraform.tfvars": `token = "%s"`,
	".npmrc": "ignore-scripts=true\n//npm.test/:_authToken=%s\n", "config/master.key": "%s", "id_rsa": "%s", "tls.pem": "PRIVATE KEY %s",
	".envrc": "export TOKEN=%s\n", ".gemini/.env": "GEMINI_API_KEY=%s\n",
}

func (w *world) writeSecretFiles() {
	for name, text := range secretFiles {
		w.write(name, fmt.Sprintf(text, fileKey))
	}
}

func TestSecretFilesAreMaskedWithNoPolicy(t *testing.T) {
	eachUser(t, func(w *world) {
		w.writeSecretFiles()
		w.write(".env.test", "API_KEY=in-git\n")
		w.write("plain/.env", "PORT=1\n")
		w.outside(newRepository + `git add .env.test; git commit -qm two`).succeeds()
		before := w.outside(`cat .env .npmrc id_rsa .envrc .gemini/.env`).stdout
		w.inside(findKey).prints("0").says("the sandbox sees .dev.vars, .env, ", "reveal")
		w.inside(`grep -hv '^#' .env .npmrc api/prod.env .env.test; echo A=1 >>plain/.env`).succeeds().
			prints("PORT=3000\nDEBUG=true\nAPI_KEY=hidden-by-postern\nignore-scripts=true\nURL=postgres://app:hidden-by-postern@db/shop\nAPI_KEY=in-git").omits("postern:")
		w.inside(findKey, "--review").prints("0")

		// Nothing done inside reaches the host's files or a commit, or uncovers them for the next run.
		for _, script := range []string{`echo A=1 >>.env`, `rm .env`, `mv .npmrc x`, `ln id_rsa x`, `mv api x`, `git add -f .env`} {
			w.inside(script).fails()
		}
		w.inside(`rm -r api`).fails().says("api/prod.env holds secrets")
		w.inside(`cp .env .env.copy; git add -A; status=$?; rm .env.copy; exit $status`).fails().says(".env.copy has placeholders")
		w.inside(`set -e; git stash -qu; git stash pop -q >/dev/null; git add -A; git commit -qm all; git ls-files`).succeeds().prints(".env.test\nfile\nplain/.env")
		w.inside(`git update-index --add --cacheinfo 100644,$(echo | git hash-object -w --stdin),.env; git commit -qm tracked; chmod 0 infra`).succeeds()
		w.inside(`chmod 755 infra; ` + findKey).prints("0")
		w.killed("true")
		w.postern("diff").exits(1)
		w.inside(findKey).prints("0").omits("postern:")
		w.outside(`cat .env .npmrc id_rsa .envrc .gemini/.env`).prints(strings.TrimSpace(before))
		w.policy(`filesystem { workspace = "read" }`)
		w.inside(findKey).prints("0")

		// The control, and the remedy. hide is the stronger.
		w.policy("filesystem {\nreveal = [\"*\"]\nhide = [\"id_rsa\"]\n}")
		w.inside(findKey).prints(fmt.Sprint(len(secretFiles) - 1))
	})
}

func TestSecretsThatAppearAreMasked(t *testing.T) {
	t.Parallel()
	for _, flags := range [][]string{nil, {"--review"}} {
		w := newWorld(t, false)
		w.policy(`filesystem { hide = ["*.secret", "vault/"] }`)
		w.write(".env.example", "API_KEY=changeme\n")
		w.write(".env", "PORT=1\n")
		w.write(".claude/settings.json", "{}")
		w.outside(newRepository).succeeds()
		r := w.liveRun(flags...)
		// What the sandbox makes from a template stays its own.
		r.do(`mkdir web; cp .env.example web/.env`).succeeds()
		w.outside(`set -e; mkdir api vault; for f in .env .env.local api/.env .claude/.env a.secret vault/a; do echo API_KEY=` + fileKey + ` >>$f; done`).succeeds()
		r.await(`cat .env .env.local api/.env .claude/.env a.secret | grep -c '^# postern hides'; ls vault; `+findKey, "5\n0")
		r.do(`echo PORT=2 >>web/.env; cat web/.env; git add -A; git ls-files '*.env*'`).prints("API_KEY=changeme\nPORT=2\n.env.example\nweb/.env")

		// A mask follows the host's file, also when an editor replaces that.
		w.outside(`sed -i 1iDEBUG=true .env.local`).succeeds()
		r.await(`grep -v '^#' .env.local`, "DEBUG=true\nAPI_KEY=hidden-by-postern")
		w.outside(`rm .env.local; echo API_KEY=` + fileKey + ` >.env.last`).succeeds()
		r.await(`grep -c '^# postern hides' .env.last`, "1")
		r.do(`cat .env.local`).omits(fileKey)
		r.wait().succeeds().says("secrets have appeared in")
		w.outside(findKey).prints("6")
	}
}

func TestAMaskDoesNotShelterAPlant(t *testing.T) {
	w := newProjectWorld(t)
	r := w.liveRun()
	r.do(`printf 'TOKEN=abc\ntouch ran\n' >.envrc.local`).succeeds()
	w.awaitGone(".envrc.local")
}

func TestACredentialMakesAPlaceholderInAFileWork(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.net.Mux.HandleFunc("api.test/", func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprint(rw, r.Header.Get("Authorization") == "Bearer "+fileKey)
	})
	w.writeSecretFiles()
	const call = `. ./.env; curl -s -H "Authorization: Bearer $API_KEY" https://api.test/; echo; ` + findKey
	w.inside(call, "--allow", "api.test").prints("false\n0")
	w.write("postern.hcl", `credential "api" {
		hosts  = ["api.test"]
		secret = file(".env", "API_KEY")
	}`)
	w.inside(call, "--trust").prints("true\n0")

	// A link that a sandbox has left does not lead the credential to another project's key.
	r := w.liveRun("--trust")
	w.outside(`mv .env ../other.env; ln -s ../other.env .env`).succeeds()
	r.eventually("the secret is read again", func() bool { return r.do(`curl -s https://api.test/`).shows("symbolic link") })
	w.inside("true", "--trust").exits(125).says("which the sandbox could change")
}

func TestTheLandlockPostureStopsAtSecrets(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.write("~/.keep", "")
	r := w.liveRun("--posture", "landlock")
	w.write(".env", "API_KEY="+fileKey)
	w.eventually("the sandbox is stopped", func() bool { _, err := r.stdout.ReadByte(); return err != nil })
	r.wait().exits(125).says("can't hide the secrets in .env")
	w.landlocked("cat .env").exits(125).says("can't hide the secrets in .env", "reveal").omits(fileKey)
	w.policy(`filesystem { reveal = [".env"] }`)
	w.landlocked("cat .env").succeeds().says(fileKey)
}

func TestTheHookHidesSecretFilesOutside(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.writeSecretFiles()
	w.postern("explain", "--path", ".env").exits(1).says("holds secrets")
	w.policy(`filesystem { reveal = [".env"] }`)
	w.postern("explain", "--path", ".env").succeeds()
}
