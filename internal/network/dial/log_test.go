package dial

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/postern/postern/policy"
)

func TestTheDebugLogFollowsADial(t *testing.T) {
	// The server is both the origin and, since it answers CONNECT with 200, a corporate proxy.
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	at := server.Listener.Addr().(*net.TCPAddr)
	proxied := []string{fmt.Sprintf("https_proxy=http://user:made-up-password@%s", at)}
	for _, c := range []struct {
		name, host string
		env        []string
		level      hclog.Level
		want       string
	}{
		{"direct", "127.0.0.1", nil, hclog.Debug, `resolved: .*addresses=.*127.0.0.1.*\n.*trying: .*address=127.0.0.1:\d+\n.*dialled: target=127.0.0.1:\d+ .*took=`},
		{"refused", "inner.test", nil, hclog.Debug, `from the cache: .*\n.*address refused: .*address=127.0.0.1 why=".+"\n.*dial failed: `},
		{"proxied", "outer.test", proxied, hclog.Debug, `address guard only: .*\n.*dialled: proxy=127.0.0.1:\d+ target=outer.test`},
		{"off", "127.0.0.1", nil, hclog.Info, `^$`},
	} {
		t.Run(c.name, func(t *testing.T) {
			name := fmt.Sprintf("%s:%d", c.host, at.Port)
			pol, err := policy.Load(policy.Config{Allow: []string{name}})
			target, targetErr := policy.ParseTarget(name, 0)
			if err := errors.Join(err, targetErr); err != nil {
				t.Fatal(err)
			}
			upstream, err := NewUpstream(pol, c.env)
			if err != nil {
				t.Fatal(err)
			}
			var out strings.Builder
			d := &Dialer{Policy: func() *policy.Policy { return pol }, Upstream: upstream, Logger: hclog.New(&hclog.LoggerOptions{Level: c.level, Output: &out})}
			// With the caches filled, no name server is asked.
			if !target.Host.Addr().IsValid() {
				d.resolved.Put(question{target.Host, pol}, []netip.Addr{at.AddrPort().Addr()}, time.Hour)
				d.proxied.Put(target.Host, nil, time.Hour)
			}
			if conn, err := d.Dial(t.Context(), target, pol.DecideConnection(target).Grants); err == nil {
				conn.Close()
			}
			if got := out.String(); !regexp.MustCompile(c.want).MatchString(got) || strings.Contains(got, "made-up-password") {
				t.Errorf("it logged:\n%s", got)
			}
		})
	}
}
