package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/internal/network/ca"
	"github.com/postern/postern/internal/session/sandboxapi"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Reloads that keep a client cost it no request, while another comes and goes.
func TestReloadsUnderLoad(t *testing.T) {
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
	defer origin.Close()
	dir := ca.Dir(t.TempDir())
	must(0, dir.Init())
	must(0, dir.IssueServer(dir.Gateway(), []policy.Host{must(policy.ParseHost("127.0.0.1"))}, time.Hour))
	root := must(ca.ReadCertificate(dir.Identity().Certificate))
	load := func(running *policy.Policy, clients ...string) *policy.Policy {
		text := fmt.Sprintf("allow \"origin\" { hosts = [%q] }\n", origin.Listener.Addr())
		for _, name := range clients {
			text += fmt.Sprintf("client %q {\n certificate { names = [%[1]q] }\n rate = \"100000/s\"\n}\n", name)
		}
		return must(policy.Load(policy.Config{
			Files: []policy.File{{Layer: policy.User, Path: "/p.hcl"}}, Contents: map[string]string{"/p.hcl": text}, Running: running,
		}))
	}
	g := New(Config{
		Record: func(audit.Event) (uint64, error) { return 0, nil }, Logger: hclog.NewNullLogger(),
		Check: func(*policy.Client) error { return nil },
		NewProxy: func(_ string, c proxy.Config, _ sandboxapi.Handler) (*proxy.Proxy, *broker.Broker, error) {
			c.Broker = broker.New(broker.Config{Policy: c.Policy()})
			p, err := proxy.New(c)
			return p, c.Broker, err
		},
		Certificate: must(dir.Gateway().Follow()).Current, Root: root,
	})
	defer g.Close()
	current := load(nil, "stays")
	g.Follow(current)
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	g.Serve(l)

	var clients sync.WaitGroup
	for i, name := range []string{"stays", "stays", "flits", "flits"} {
		pair := ca.At(filepath.Join(string(dir), name))
		must(0, dir.IssueClient(pair, name, nil, time.Hour))
		transport := &http.Transport{
			Proxy: http.ProxyURL(&url.URL{Scheme: "https", Host: l.Addr().String()}), DisableKeepAlives: i%2 == 0,
			TLSClientConfig: &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{*must(pair.Load())}},
		}
		transport.TLSClientConfig.RootCAs.AddCert(root)
		clients.Go(func() {
			for range 100 {
				var body []byte
				resp, err := (&http.Client{Transport: transport, Timeout: time.Minute}).Get(origin.URL)
				if err == nil {
					body, err = io.ReadAll(resp.Body)
					resp.Body.Close()
				}
				if name == "stays" && string(body) != "hello" {
					t.Errorf("got %q, %v", body, err)
				}
			}
		})
	}
	busy, done := context.WithCancel(t.Context())
	go func() {
		clients.Wait()
		done()
	}()
	for i := 0; busy.Err() == nil; i++ {
		current = load(current, []string{"stays", "flits"}[:1+i%2]...)
		g.Follow(current)
		time.Sleep(time.Millisecond)
	}
	select {
	case <-g.Drain():
	case <-time.After(time.Minute):
		t.Fatal("idle connections kept the gateway from draining")
	}
	if open := g.Connections()["stays"]; open != 0 {
		t.Errorf("%d connections are still counted", open)
	}
}

func TestSocketsForAnotherProcessAreLeftAlone(t *testing.T) {
	t.Setenv("LISTEN_PID", fmt.Sprint(os.Getpid()+1))
	t.Setenv("LISTEN_FDS", "1")
	if ls := must(Activated()); ls.TLS != nil || ls.Unix != nil || os.Getenv("LISTEN_FDS") != "" {
		t.Errorf("got %+v", ls)
	}
}
