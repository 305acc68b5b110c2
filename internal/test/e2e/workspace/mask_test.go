//go:build linux

package workspace

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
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

func writeSecretFiles(w *e2e.World) {
	for name, text := range secretFiles {
		w.Write(name, fmt.Sprintf(text, fileKey))
	}
}

func TestSecretFilesAreMaskedWithNoPolicy(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		writeSecretFiles(w)
		w.Write(".env.test", "API_KEY=in-git\n")
		w.Write("plain/.env", "PORT=1\n")
		w.Outside(newRepository + `git add .env.test; git commit -qm two`).Succeeds()
		before := w.Outside(`cat .env .npmrc id_rsa .envrc .gemini/.env`).Stdout
		w.Inside(findKey).Prints("0").Says("the sandbox sees .dev.vars, .env, ", "reveal")
		w.Inside(`grep -hv '^#' .env .npmrc api/prod.env .env.test; echo A=1 >>plain/.env`).Succeeds().
			Prints("PORT=3000\nDEBUG=true\nAPI_KEY=hidden-by-postern\nignore-scripts=true\nURL=postgres://app:hidden-by-postern@db/shop\nAPI_KEY=in-git").Omits("postern:")
		w.Inside(findKey, "--review").Prints("0")

		// Nothing done inside reaches the host's files or a commit, or uncovers them for the next run.
		for _, script := range []string{`echo A=1 >>.env`, `rm .env`, `mv .npmrc x`, `ln id_rsa x`, `mv api x`, `git add -f .env`} {
			w.Inside(script).Fails()
		}
		w.Inside(`rm -r api`).Fails().Says("api/prod.env holds secrets")
		w.Inside(`cp .env .env.copy; git add -A; status=$?; rm .env.copy; exit $status`).Fails().Says(".env.copy has placeholders")
		w.Inside(`set -e; git stash -qu; git stash pop -q >/dev/null; git add -A; git commit -qm all; git ls-files`).Succeeds().Prints(".env.test\nfile\nplain/.env")
		w.Inside(`git update-index --add --cacheinfo 100644,$(echo | git hash-object -w --stdin),.env; git commit -qm tracked; chmod 0 infra`).Succeeds()
		w.Inside(`chmod 755 infra; ` + findKey).Prints("0")
		killed(w, "true")
		w.Postern("diff").Exits(1)
		w.Inside(findKey).Prints("0").Omits("postern:")
		w.Outside(`cat .env .npmrc id_rsa .envrc .gemini/.env`).Prints(strings.TrimSpace(before))
		w.Policy(`filesystem { workspace = "read" }`)
		w.Inside(findKey).Prints("0")

		// The control, and the remedy. hide is the stronger.
		w.Policy("filesystem {\nreveal = [\"*\"]\nhide = [\"id_rsa\"]\n}")
		w.Inside(findKey).Prints(fmt.Sprint(len(secretFiles) - 1))
	})
}

func TestSecretsThatAppearAreMasked(t *testing.T) {
	t.Parallel()
	for _, flags := range [][]string{nil, {"--review"}} {
		w := e2e.NewWorld(t, false)
		w.Policy(`filesystem { hide = ["*.secret", "vault/"] }`)
		w.Write(".env.example", "API_KEY=changeme\n")
		w.Write(".env", "PORT=1\n")
		w.Write(".claude/settings.json", "{}")
		w.Outside(newRepository).Succeeds()
		r := w.StartShell(flags...)
		// What the sandbox makes from a template stays its own.
		r.Do(`mkdir web; cp .env.example web/.env`).Succeeds()
		w.Outside(`set -e; mkdir api vault; for f in .env .env.local api/.env .claude/.env a.secret vault/a; do echo API_KEY=` + fileKey + ` >>$f; done`).Succeeds()
		awaitInside(r, `cat .env .env.local api/.env .claude/.env a.secret | grep -c '^# postern hides'; ls vault; `+findKey, "5\n0")
		r.Do(`echo PORT=2 >>web/.env; cat web/.env; git add -A; git ls-files '*.env*'`).Prints("API_KEY=changeme\nPORT=2\n.env.example\nweb/.env")

		// A mask follows the host's file, also when an editor replaces that.
		w.Outside(`sed -i 1iDEBUG=true .env.local`).Succeeds()
		awaitInside(r, `grep -v '^#' .env.local`, "DEBUG=true\nAPI_KEY=hidden-by-postern")
		w.Outside(`rm .env.local; echo API_KEY=` + fileKey + ` >.env.last`).Succeeds()
		awaitInside(r, `grep -c '^# postern hides' .env.last`, "1")
		r.Do(`cat .env.local`).Omits(fileKey)
		r.Wait().Succeeds().Says("secrets have appeared in")
		w.Outside(findKey).Prints("6")
	}
}

func TestAMaskDoesNotShelterAPlant(t *testing.T) {
	w := newProjectWorld(t)
	r := w.StartShell()
	r.Do(`printf 'TOKEN=abc\ntouch ran\n' >.envrc.local`).Succeeds()
	awaitGone(w, ".envrc.local")
}

func TestACredentialMakesAPlaceholderInAFileWork(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Net.Mux.HandleFunc("api.test/", func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprint(rw, r.Header.Get("Authorization") == "Bearer "+fileKey)
	})
	writeSecretFiles(w)
	const call = `. ./.env; curl -s -H "Authorization: Bearer $API_KEY" https://api.test/; echo; ` + findKey
	w.Inside(call, "--allow", "api.test").Prints("false\n0")
	w.Write("postern.hcl", `credential "api" {
		hosts  = ["api.test"]
		secret = file(".env", "API_KEY")
	}`)
	w.Inside(call, "--trust").Prints("true\n0")

	// A link that a sandbox has left does not lead the credential to another project's key.
	r := w.StartShell("--trust")
	w.Outside(`mv .env ../other.env; ln -s ../other.env .env`).Succeeds()
	r.Eventually("the secret is read again", func() bool { return r.Do(`curl -s https://api.test/`).Shows("symbolic link") })
	w.Inside("true", "--trust").Exits(125).Says("which the sandbox could change")
}

func TestTheLandlockPostureStopsAtSecrets(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Write("~/.keep", "")
	r := w.StartShell("--posture", "landlock")
	w.Write(".env", "API_KEY="+fileKey)
	w.Eventually("the sandbox is stopped", func() bool { _, err := r.Stdout.ReadByte(); return err != nil })
	r.Wait().Exits(125).Says("can't hide the secrets in .env")
	w.Landlocked("cat .env").Exits(125).Says("can't hide the secrets in .env", "reveal").Omits(fileKey)
	w.Policy(`filesystem { reveal = [".env"] }`)
	w.Landlocked("cat .env").Succeeds().Says(fileKey)
}

func TestTheHookHidesSecretFilesOutside(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	writeSecretFiles(w)
	w.Postern("explain", "--path", ".env").Exits(1).Says("holds secrets")
	w.Policy(`filesystem { reveal = [".env"] }`)
	w.Postern("explain", "--path", ".env").Succeeds()
}

func TestALinksTargetIsMaskedUnlessGitHasIt(t *testing.T) {
	w := newProjectWorld(t)
	w.Outside(`mkdir a b; echo TOKEN=made-up-0123456789abcdef >a/config.dev; echo TOKEN=other-0123456789abcdef >b/config.dev
		ln -s config.dev a/.env; ln -s config.dev b/.env; git add a/config.dev; git commit -qm shared`).Succeeds()
	w.Inside("cat a/.env b/.env").Succeeds().Says("made-up-0123456789abcdef").Omits("other-0123456789abcdef")
	// Git has the name but not the content, as it does of a file that git-crypt encrypts.
	w.Outside(`echo TOKEN=local-0123456789abcdef >a/config.dev`).Succeeds()
	w.Inside("cat a/.env a/config.dev").Succeeds().Omits("local-0123456789abcdef")
}
