package proxy_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/test/testca"
)

// newPrivateServer starts a server with a certificate for name. It tells each client who that is.
func newPrivateServer(t *testing.T, ca testca.CA, name string, http2 bool) *httptest.Server {
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who := "nobody"
		if chain := r.TLS.PeerCertificates; len(chain) > 0 {
			who = chain[0].Subject.CommonName
		}
		if r.URL.Query().Has("close") {
			w.Header().Set("Connection", "close") // The next connection then resumes a session.
		}
		fmt.Fprintf(w, "you are %s, key %t", who, r.Header.Get("Authorization") != "")
	}))
	s.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Server(name).TLS()}, ClientAuth: tls.VerifyClientCertIfGiven, ClientCAs: ca.Pool()}
	s.EnableHTTP2, s.Config.ErrorLog = http2, log.New(io.Discard, "", 0)
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

func savePEM(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file.pem")
	must(0, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestACertificateGoesOnlyWithItsCredential(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		ca := testca.New()
		s, me, you := newPrivateServer(t, ca, "inner.test", http2), ca.Client("me", time.Hour), ca.Client("you", time.Hour)
		// With inject_only, the same rule allows every request, so only the credential tells them apart.
		common := fmt.Sprintf("hosts = [%q]\n inject_only = true\n ca_files = [%q]\n tls_server_name = \"inner.test\"", s.Listener.Addr(), savePEM(t, ca.Certificate))
		f := newFixture(t, fmt.Sprintf(`allow "all" { hosts = [%q] }
			credential "me" {
				%[2]s
				paths       = ["/me"]
				certificate = %q
				key         = file(%q)
				foreign     = "pass"
			}
			credential "you" {
				%[2]s
				paths       = ["/you"]
				certificate = file(%[5]q)
				secret      = env("REAL_KEY")
			}`, s.Listener.Addr(), common, savePEM(t, me.Certificate), savePEM(t, me.Key), savePEM(t, you.Key+you.Certificate)), nil)
		for _, query := range []string{"", "", "", "?close", "", "?close", ""} {
			f.want(f.get(s.URL+"/me"+query, ""), 200, "you are me, key false")
			f.want(f.get(s.URL+"/public"+query, ""), 200, "you are nobody, key false")
			f.want(f.get(s.URL+"/you"+query, ""), 200, "you are you, key true")
		}
		f.want(f.get(s.URL+"/me", "the-client's-own"), 200, "you are me, key true")
	}
}

func TestACredentialsCAVouchesOnlyForIt(t *testing.T) {
	ca := testca.New()
	s, neighbour := newPrivateServer(t, ca, "127.0.0.1", false), newPrivateServer(t, ca, "127.0.0.1", false)
	f := newFixture(t, fmt.Sprintf(`credential "private" {
			hosts    = [%q, "ORIGIN"]
			paths    = ["/private"]
			secret   = env("REAL_KEY")
			ca_files = [%q]
		}
		credential "public" {
			hosts  = [%[1]q]
			paths  = ["/public"]
			secret = env("REAL_KEY")
		}
		allow "neighbour" {
			hosts   = [%[3]q]
			inspect = true
		}`, s.Listener.Addr(), savePEM(t, ca.Certificate), neighbour.Listener.Addr()), nil)
	f.want(f.get(s.URL+"/private", ""), 200, "key true")
	// The last has a certificate that is trusted for other hosts.
	for _, address := range []string{s.URL + "/public", neighbour.URL, f.origin.URL + "/private"} {
		f.want(f.get(address, ""), 502, "its certificate is not valid")
	}
}

func TestARenewedCertificateIsPresented(t *testing.T) {
	ca := testca.New()
	pem := func(name string, life time.Duration) []byte {
		pair := ca.Client(name, life)
		return []byte(pair.Certificate + pair.Key)
	}
	s, path := newPrivateServer(t, ca, "127.0.0.1", true), savePEM(t, string(pem("old", -time.Hour)))
	f := newFixture(t, fmt.Sprintf("credential \"me\" {\n hosts = [%q]\n certificate = %q\n ca_pem = <<-PEM\n%sPEM\n}", s.Listener.Addr(), path, ca.Certificate), nil)
	f.want(f.get(s.URL, ""), 502, "the certificate expired on")
	for _, name := range []string{"first", "second"} {
		must(0, os.WriteFile(path, pem(name, time.Hour), 0o600))
		for deadline := time.Now().Add(time.Minute); !strings.Contains(f.get(s.URL, "").body, name); time.Sleep(50 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("the %s certificate is never presented", name)
			}
		}
	}
}
