package proxy_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy"
)

func TestNewRejectsAConfigThatLacksWhatThePolicyNeeds(t *testing.T) {
	const login = "upstream {\nproxy = \"http://corp.test:3128\"\nuser = \"me\"\npassword = %s\n}"
	credential := strings.ReplaceAll(credentialPolicy, "ORIGIN", "api.test")
	withBroker := func(environ []string) func(*proxy.Config) {
		return func(c *proxy.Config) { c.Broker = broker.New(broker.Config{Policy: c.Policy(), Environ: environ}) }
	}
	for _, c := range []struct {
		name, policy string
		adjust       func(*proxy.Config)
		want         string // in the error; empty for none
	}{
		{"no rule needs more", "", nil, ""},
		{"no log", "", func(c *proxy.Config) { c.Record = nil }, "Config.Record"},
		{"no broker", credential, nil, "credential.api, so Config.Broker"},
		{"another policy's broker", credential, func(c *proxy.Config) { c.Broker = broker.New(broker.Config{}) }, "api"},
		{"a broker with no environment", credential, withBroker(nil), "Environ"},
		{"a broker", credential, withBroker([]string{}), ""},
		{"no environment", fmt.Sprintf(login, `env("PASSWORD")`), nil, "Config.Environ"},
		{"an environment", fmt.Sprintf(login, `env("PASSWORD")`), func(c *proxy.Config) { c.Environ = []string{"PASSWORD=made-up"} }, ""},
		{"a password in a file", fmt.Sprintf(login, `file("password")`), nil, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			pol := loadPolicy(c.policy, nil)
			config := proxy.Config{Policy: func() *policy.Policy { return pol }, Record: func(audit.Event) (uint64, error) { return 0, nil }}
			if c.adjust != nil {
				c.adjust(&config)
			}
			p, err := proxy.New(config)
			if err == nil {
				p.Close()
			}
			if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestADebugLoggerCanFollowARequest(t *testing.T) {
	file := must(os.Create(filepath.Join(t.TempDir(), "debug")))
	defer file.Close()
	f := newFixture(t, credentialPolicy, func(c *proxy.Config) {
		c.Logger = hclog.New(&hclog.LoggerOptions{Level: hclog.Debug, Output: file})
	})
	f.want(f.get(f.origin.URL+"/v1/private-path?private-query", f.placeholder), http.StatusOK, "hello")
	f.wantLog("connect allow rule", "http allow rule api", "result")
	text := string(must(os.ReadFile(file.Name())))
	rest := text
	for _, step := range []string{"decided: seq=1 kind=connect", "decided: seq=2 kind=http", "dial: ", "upstream replied: seq=2", "ended: seq=2"} {
		var found bool
		if _, rest, found = strings.Cut(rest, step); !found {
			t.Fatalf("%q is missing or out of order in:\n%s", step, text)
		}
	}
	for _, private := range []string{secretKey, f.placeholder, "private"} {
		if strings.Contains(text, private) {
			t.Errorf("%q is in:\n%s", private, text)
		}
	}
}

func TestMonitorModeDoesNotOpenTheCorporateProxy(t *testing.T) {
	// The origin plays the corporate proxy, so that nothing could leave this machine.
	f := newFixture(t, "mode = \"monitor\"\n"+`upstream { proxy = "http://ORIGIN" }`, nil)
	got := f.get("http://"+f.origin.Listener.Addr().String(), "")
	if f.want(got, http.StatusForbidden, "the proxy that postern itself goes through"); strings.Contains(got.body, "postern allow") {
		t.Errorf("the remedy would bypass every rule: %s", got.body)
	}
	if f.wantLog("http deny upstream-proxy"); f.origin.connections.Load() != 0 {
		t.Error("the corporate proxy was dialled")
	}
}
