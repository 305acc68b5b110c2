//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
)

const (
	vaultRootToken = "made-up-root-token"
	vaultSource    = `vault("secret/app", "key")`
)

// startVault starts Vault's dev server, with key at vaultSource.
func (w *world) startVault(scheme string, flags ...string) {
	w.need("vault")
	w.env = append(w.env, "VAULT_ADDR="+scheme+"://127.0.0.1:8200")
	p := w.secretDaemon(nil, append([]string{"vault", "server", "-dev", "-log-level=error", "-dev-root-token-id=" + vaultRootToken}, flags...)...)
	for line := ""; !strings.Contains(line, "Root Token:"); {
		var err error
		if line, err = p.stdout.ReadString('\n'); err != nil {
			w.Fatalf("Vault did not start: %s", p.wait().stderr)
		}
	}
	// The engine takes a moment to become version 2.
	w.eventually("Vault takes a secret", func() bool { return w.outside("vault kv put secret/app key="+key).status == 0 })
}

func TestVaultSource(t *testing.T) {
	eachUser(t, func(w *world) {
		w.startVault("http")
		w.sourceGives(vaultSource, key) // with the token that the server left in ~/.vault-token

		w.outside(`set -e; vault secrets enable -path=old -version=1 kv; vault kv put old/app key=x
			vault kv put secret/app key=second; vault kv put secret/gone key=x; vault kv delete secret/gone
			vault secrets enable -path=team/a kv-v2
			until echo '{"key": "nested", "pin": 4711}' | vault kv put 'team/a/my app#1' -; do sleep 0.1; done
			echo 'path "secret/data/app" { capabilities = ["read"] }' | vault policy write app -`).succeeds()
		w.sourceGives(vaultSource, "second")
		w.sourceGives(`vault("team/a/my app#1", "key")`, "nested")
		w.sourceGives(`vault("team/a/my app#1", "pin")`, "4711")
		for source, want := range map[string]string{
			`vault("secret/app", "typo")`:     "not in Vault",
			`vault("secret/gone", "key")`:     "not in Vault",
			`vault("secret/data/app", "key")`: "no data/ after the mount",
			`vault("typo/app", "key")`:        "no engine is mounted there",
			`vault("old/app", "key")`:         "not a KV version 2",
		} {
			w.sourceFails(source).says(want).omits(vaultRootToken, "second")
		}

		// VAULT_TOKEN comes first, and needs no more than the right to read the one path.
		base := w.env
		narrow := strings.TrimSpace(w.outside("vault token create -field=token -policy=app -no-default-policy").succeeds().stdout)
		w.env = slices.Concat(base, []string{"VAULT_TOKEN=" + narrow, "VAULT_ADDR=http://localhost:8200/"})
		w.env = append(w.env, "http_proxy=http://proxy.test:8080") // which must not see the token, and leads to no Vault
		w.sourceGives(vaultSource, "second")
		w.sourceFails(`vault("team/a/my app#1", "key")`).says("token in VAULT_TOKEN", "vault login").omits(narrow)

		w.env = base
		w.outside("vault operator seal").succeeds()
		w.sourceFails(vaultSource).says("is sealed")
		w.must(os.Remove(w.path("~/.vault-token")))
		w.sourceFails(vaultSource).says("no token", "vault login")
		w.postern("check").succeeds().says("warning", "vault login")
	})
}

func TestVaultWithItsOwnCA(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("~/tls/readme", "")
		w.env = append(w.env, "VAULT_CACERT="+w.path("~/tls/vault-ca.pem"))
		w.startVault("https", "-dev-tls", "-dev-tls-cert-dir="+w.path("~/tls"))
		w.sourceGives(vaultSource, key)

		base := w.env
		w.write("ca.pem", w.read("~/tls/vault-ca.pem"))
		w.env = slices.Concat(base, []string{"VAULT_CACERT=ca.pem"})
		w.inside("true").exits(125).says("ca.pem, which the sandbox could change")
		for setting, want := range map[string]string{
			"VAULT_CACERT=":                          "is not trusted",
			"VAULT_CACERT=" + w.path("~/tls/readme"): "PEM certificates",
			"VAULT_CACERT=" + w.path("~/tls/none"):   "no such file",
			"VAULT_ADDR=https://vault.test":          "is not trusted", // it replaces the system's roots
		} {
			w.env = slices.Concat(base, []string{setting})
			w.sourceFails(vaultSource).says(want)
		}
	})
}

// standInVault has namespaces, which the free edition lacks, and listens beyond the loopback.
func (w *world) standInVault() {
	w.env = append(w.env, "VAULT_ADDR=https://vault.test", "VAULT_TOKEN="+vaultRootToken)
	w.net.Mux.HandleFunc("vault.test/v1/sys/internal/ui/mounts/secret/app", func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(rw, `{"data": {"path": %q, "options": {"version": "2"}}}`, strings.TrimLeft(r.Header.Get("X-Vault-Namespace")+"/secret/", "/"))
	})
	w.net.Mux.HandleFunc("vault.test/v1/secret/data/app", func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(rw, `{"data": {"data": {"key": %q}}}`, key+r.Header.Get("X-Vault-Namespace"))
	})
}

func TestVaultIsAskedLateAndOnce(t *testing.T) {
	eachUser(t, func(w *world) {
		w.standInVault()
		w.policy(keptIn(vaultSource))
		w.inside("true").succeeds()
		w.postern("check").succeeds()
		w.silent()
		w.inside("curl -fsS https://api.test/ && curl -fsS https://api.test/").succeeds()
		if got := w.net.Requests(); len(got) != 4 {
			w.Errorf("want two requests to Vault and two to the origin, got %v", got)
		}
		w.env = append(w.env, "VAULT_NAMESPACE=org/team")
		w.sourceGives(vaultSource, key+"org/team")
	})
}

func TestVaultsTokenStaysOutside(t *testing.T) {
	eachUser(t, func(w *world) {
		w.standInVault()
		w.write("~/dotfiles/vault-token", "made-up-file-token")
		w.must(os.Symlink("dotfiles/vault-token", w.path("~/.vault-token")))
		const grants = "environment { pass = [\"*\"] }\nfilesystem { read = [\"~/dotfiles\", \"~/.vault-token\"] }\n"
		const look = "env; cat ~/.vault-token ~/dotfiles/*; curl -sS https://api.test/"
		w.policy(grants + keptIn(vaultSource))
		w.inside(look).says("VAULT_ADDR=", "hello from api.test").omits(vaultRootToken, "made-up-file-token")
		w.policy(grants)
		w.inside(look).says(vaultRootToken, "made-up-file-token")

		w.policy("filesystem { write = [\"~/dotfiles\"] }\n" + keptIn(vaultSource))
		w.inside("true").exits(125).says(".vault-token, which the sandbox could change")
	})
}

func TestVaultsTokenGoesNowhereElse(t *testing.T) {
	eachUser(t, func(w *world) {
		w.standInVault()
		base := w.env
		fails := func(address, want string) {
			w.Helper()
			w.env = slices.Concat(base, []string{"POSTERN_LOG=debug", "VAULT_ADDR=" + address})
			w.sourceFails(vaultSource).says(want).omits(vaultRootToken)
			w.postern("log", "--json").omits(vaultRootToken)
		}
		fails("http://vault.test", "only to the loopback")
		fails("http://localhost.test", "only to the loopback")
		fails("me:"+vaultRootToken+"@vault.test", "must be a URL")
		fails("", "127.0.0.1:8200 can't be reached")
		w.silent()

		w.net.Mux.Handle("moved.test/", http.RedirectHandler("https://elsewhere.test/", http.StatusTemporaryRedirect))
		w.net.Mux.HandleFunc("echo.test/", func(rw http.ResponseWriter, r *http.Request) {
			http.Error(rw, r.Header.Get("X-Vault-Token"), http.StatusBadRequest)
		})
		w.net.Mux.HandleFunc("h1.garbled.test/", func(rw http.ResponseWriter, r *http.Request) {
			if conn, _, err := http.NewResponseController(rw).Hijack(); err == nil {
				fmt.Fprintf(conn, "%s\r\n\r\n", r.Header.Get("X-Vault-Token"))
				conn.Close()
			}
		})
		w.net.Mux.HandleFunc("hung.test/", func(_ http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
		})
		fails("https://moved.test", "redirects")
		fails("https://echo.test", "status 400")
		fails("https://h1.garbled.test", "can't be reached")
		fails("https://other.test", "does not answer as Vault does")
		fails("https://self-signed.test", "is not trusted")
		fails("https://hung.test", "did not answer within")
		for _, r := range w.net.Requests() {
			if r.Host == "elsewhere.test" || r.Host == "self-signed.test" {
				w.Errorf("%s got a request", r.Host)
			}
		}

		w.policy("upstream {\nproxy = \"http://proxy.test:3128\"\nuser = \"me\"\npassword = " + vaultSource + "\n}")
		w.postern("check").exits(1).says("can't come from vault()")
	})
}
