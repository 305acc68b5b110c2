//go:build linux

package credentials

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testca"
)

func TestLendCertificate(t *testing.T) {
	t.Parallel()
	w, ca := e2e.NewWorld(t, false), testca.New()
	server := &http.Server{
		Handler: http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			fmt.Fprintln(rw, "hello", r.TLS.PeerCertificates[0].Subject.CommonName)
		}),
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{ca.Server("corp.test").TLS()}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: ca.Pool()},
		ReadHeaderTimeout: e2e.Timeout, ErrorLog: log.New(io.Discard, "", 0),
	}
	listener := w.Net.Listen(":9443")
	go func() { _ = server.ServeTLS(listener, "", "") }()
	defer server.Close()
	me := ca.Client("me", time.Hour)
	w.Write("~/certs/me.pem", "\ufeff"+strings.ReplaceAll(me.Certificate, "\n", "\r\n"))
	w.Write("~/certs/me.key", me.Key)
	w.Write("~/certs/ca.pem", ca.Certificate)
	w.Write("~/certs/other.key", ca.Client("other", time.Hour).Key)
	w.Write("planted.key", me.Key)
	lend := func(key string) e2e.Result {
		return w.Postern("lend", "certificate", "corp.test:9443", "--cert=~/certs/me.pem", "--key", w.Path(key), "--ca-file", "../../certs/ca.pem", "--method", "GET")
	}
	lend("~/certs/other.key").Fails().Says("the key does not belong to the certificate")
	lend("planted.key").Fails().Says("a sandbox can write to it")
	w.Outside("rm planted.key")
	lend("~/certs/me.key").Succeeds().Says("GET requests to corp.test:9443, with the certificate of CN=me")

	// The key stays hidden although its directory is visible.
	w.Policy(`filesystem { read = ["~/certs"] }`)
	w.SearchInside(strings.Split(me.Key, "\n")[1], "ls ~/certs/ca.pem; curl -sS https://corp.test:9443; curl -sS -X PUT https://corp.test:9443").
		Says("ca.pem", "hello me", "no rule allows PUT").Omits("found in")
	w.Outside("curl -sS --ca-file ~/certs/ca.pem https://corp.test:9443").Fails()
	w.Postern("lend", "certificate", "https://corp.test:9443/", "--remove").Succeeds()
	w.Inside("curl -sS https://corp.test:9443").Fails()

	w.Postern("lend", "certificate", "corp.test:9443").Fails().Says("give its file with --cert")
	w.Write("~/.gitconfig", "[http \"https://corp.test:9443\"]\nsslCert = ~/certs/me.pem\nsslKey = ~/certs/me.key\nsslCAInfo = ~/certs/ca.pem\n")
	w.Postern("lend", "certificate", "corp.test:9443").Succeeds().Says("the certificate that git uses")
	w.Inside("curl -sS https://corp.test:9443").Prints("hello me")
}
