//go:build linux

package credentials

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

const (
	vaultRootToken = "made-up-root-token"
	vaultSource    = `vault("secret/app", "key")`
)

// startVault starts Vault's dev server, with key at vaultSource.
func startVault(w *e2e.World, scheme string, flags ...string) {
	w.Need("vault")
	w.Env = append(w.Env, "VAULT_ADDR="+scheme+"://127.0.0.1:8200")
	p := startDaemon(w, nil, append([]string{"vault", "server", "-dev", "-log-level=error", "-dev-root-token-id=" + vaultRootToken}, flags...)...)
	for line := ""; !strings.Contains(line, "Root Token:"); {
		var err error
		if line, err = p.Stdout.ReadString('\n'); err != nil {
			w.Fatalf("Vault did not start: %s", p.Wait().Stderr)
		}
	}
	// The engine takes a moment to become version 2.
	w.Eventually("Vault takes a secret", func() bool { return w.Outside("vault kv put secret/app key="+e2e.Key).Status == 0 })
}

func TestVaultSource(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		startVault(w, "http")
		sourceGives(w, vaultSource, e2e.Key) // with the token that the server left in ~/.vault-token

		w.Outside(`set -e; vault secrets enable -path=old -version=1 kv; vault kv put old/app key=x
			vault kv put secret/app key=second; vault kv put secret/gone key=x; vault kv delete secret/gone
			vault secrets enable -path=team/a kv-v2
			until echo '{"key": "nested", "pin": 4711}' | vault kv put 'team/a/my app#1' -; do sleep 0.1; done
			echo 'path "secret/data/app" { capabilities = ["read"] }' | vault policy write app -`).Succeeds()
		sourceGives(w, vaultSource, "second")
		sourceGives(w, `vault("team/a/my app#1", "key")`, "nested")
		sourceGives(w, `vault("team/a/my app#1", "pin")`, "4711")
		for source, want := range map[string]string{
			`vault("secret/app", "typo")`:     "not in Vault",
			`vault("secret/gone", "key")`:     "not in Vault",
			`vault("secret/data/app", "key")`: "no data/ after the mount",
			`vault("typo/app", "key")`:        "no engine is mounted there",
			`vault("old/app", "key")`:         "not a KV version 2",
		} {
			sourceFails(w, source).Says(want).Omits(vaultRootToken, "second")
		}

		// VAULT_TOKEN comes first, and needs no more than the right to read the one path.
		base := w.Env
		narrow := strings.TrimSpace(w.Outside("vault token create -field=token -policy=app -no-default-policy").Succeeds().Stdout)
		w.Env = slices.Concat(base, []string{"VAULT_TOKEN=" + narrow, "VAULT_ADDR=http://localhost:8200/"})
		w.Env = append(w.Env, "http_proxy=http://proxy.test:8080") // which must not see the token, and leads to no Vault
		sourceGives(w, vaultSource, "second")
		sourceFails(w, `vault("team/a/my app#1", "key")`).Says("token in VAULT_TOKEN", "vault login").Omits(narrow)

		w.Env = base
		w.Outside("vault operator seal").Succeeds()
		sourceFails(w, vaultSource).Says("is sealed")
		w.Must(os.Remove(w.Path("~/.vault-token")))
		sourceFails(w, vaultSource).Says("no token", "vault login")
		w.Postern("check").Succeeds().Says("warning", "vault login")
	})
}

func TestVaultWithItsOwnCA(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/tls/readme", "")
		w.Env = append(w.Env, "VAULT_CACERT="+w.Path("~/tls/vault-ca.pem"))
		startVault(w, "https", "-dev-tls", "-dev-tls-cert-dir="+w.Path("~/tls"))
		sourceGives(w, vaultSource, e2e.Key)

		base := w.Env
		w.Write("ca.pem", w.Read("~/tls/vault-ca.pem"))
		w.Env = slices.Concat(base, []string{"VAULT_CACERT=ca.pem"})
		w.Inside("true").Exits(125).Says("ca.pem, which the sandbox could change")
		for setting, want := range map[string]string{
			"VAULT_CACERT=":                          "is not trusted",
			"VAULT_CACERT=" + w.Path("~/tls/readme"): "PEM certificates",
			"VAULT_CACERT=" + w.Path("~/tls/none"):   "no such file",
			"VAULT_ADDR=https://vault.test":          "is not trusted", // it replaces the system's roots
		} {
			w.Env = slices.Concat(base, []string{setting})
			sourceFails(w, vaultSource).Says(want)
		}
	})
}

// mockVault has namespaces, which the free edition lacks, and listens beyond the loopback.
func mockVault(w *e2e.World) {
	w.Env = append(w.Env, "VAULT_ADDR=https://vault.test", "VAULT_TOKEN="+vaultRootToken)
	w.Net.Mux.HandleFunc("vault.test/v1/sys/internal/ui/mounts/secret/app", func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(rw, `{"data": {"path": %q, "options": {"version": "2"}}}`, strings.TrimLeft(r.Header.Get("X-Vault-Namespace")+"/secret/", "/"))
	})
	w.Net.Mux.HandleFunc("vault.test/v1/secret/data/app", func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(rw, `{"data": {"data": {"key": %q}}}`, e2e.Key+r.Header.Get("X-Vault-Namespace"))
	})
}

func TestVaultIsAskedLateAndOnce(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		mockVault(w)
		w.Policy(keptIn(vaultSource))
		w.Inside("true").Succeeds()
		w.Postern("check").Succeeds()
		w.WantNoPackets()
		w.Inside("curl -fsS https://api.test/ && curl -fsS https://api.test/").Succeeds()
		if got := w.Net.Requests(); len(got) != 4 {
			w.Errorf("want two requests to Vault and two to the origin, got %v", got)
		}
		w.Env = append(w.Env, "VAULT_NAMESPACE=org/team")
		sourceGives(w, vaultSource, e2e.Key+"org/team")
	})
}

func TestVaultsTokenStaysOutside(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		mockVault(w)
		w.Write("~/dotfiles/vault-token", "made-up-file-token")
		w.Must(os.Symlink("dotfiles/vault-token", w.Path("~/.vault-token")))
		const grants = "environment { pass = [\"*\"] }\nfilesystem { read = [\"~/dotfiles\", \"~/.vault-token\"] }\n"
		const look = "env; cat ~/.vault-token ~/dotfiles/*; curl -sS https://api.test/"
		w.Policy(grants + keptIn(vaultSource))
		w.Inside(look).Says("VAULT_ADDR=", "hello from api.test").Omits(vaultRootToken, "made-up-file-token")
		w.Policy(grants)
		w.Inside(look).Says(vaultRootToken, "made-up-file-token")

		w.Policy("filesystem { write = [\"~/dotfiles\"] }\n" + keptIn(vaultSource))
		w.Inside("true").Exits(125).Says(".vault-token, which the sandbox could change")
	})
}

func TestVaultsTokenGoesNowhereElse(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		mockVault(w)
		base := w.Env
		fails := func(address, want string) {
			w.Helper()
			w.Env = slices.Concat(base, []string{"POSTERN_LOG=debug", "VAULT_ADDR=" + address})
			sourceFails(w, vaultSource).Says(want).Omits(vaultRootToken)
			w.Postern("log", "--json").Omits(vaultRootToken)
		}
		fails("http://vault.test", "only to the loopback")
		fails("http://localhost.test", "only to the loopback")
		fails("me:"+vaultRootToken+"@vault.test", "must be a URL")
		fails("", "127.0.0.1:8200 can't be reached")
		w.WantNoPackets()

		w.Net.Mux.Handle("moved.test/", http.RedirectHandler("https://elsewhere.test/", http.StatusTemporaryRedirect))
		w.Net.Mux.HandleFunc("echo.test/", func(rw http.ResponseWriter, r *http.Request) {
			http.Error(rw, r.Header.Get("X-Vault-Token"), http.StatusBadRequest)
		})
		w.Net.Mux.HandleFunc("h1.garbled.test/", func(rw http.ResponseWriter, r *http.Request) {
			if conn, _, err := http.NewResponseController(rw).Hijack(); err == nil {
				fmt.Fprintf(conn, "%s\r\n\r\n", r.Header.Get("X-Vault-Token"))
				conn.Close()
			}
		})
		w.Net.Mux.HandleFunc("hung.test/", func(_ http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
		})
		fails("https://moved.test", "redirects")
		fails("https://echo.test", "status 400")
		fails("https://h1.garbled.test", "can't be reached")
		fails("https://other.test", "does not answer as Vault does")
		fails("https://self-signed.test", "is not trusted")
		fails("https://hung.test", "did not answer within")
		for _, r := range w.Net.Requests() {
			if r.Host == "elsewhere.test" || r.Host == "self-signed.test" {
				w.Errorf("%s got a request", r.Host)
			}
		}

		w.Policy("upstream {\nproxy = \"http://proxy.test:3128\"\nuser = \"me\"\npassword = " + vaultSource + "\n}")
		w.Postern("check").Exits(1).Says("can't come from vault()")
	})
}
