package kubeconfig_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/internal/format/kubeconfig"
)

const sample = `current-context: a
contexts: [{name: a, context: {cluster: a, user: a}}]
clusters:
- name: a
  cluster:
    server: https://a.test
    extensions: [{name: client.authentication.k8s.io/exec, extension: {audience: x}}, {name: other, extension: 1}]
users: [{name: a, user: {token: made-up, exec: {command: aws, args: null, env: [{name: A, value: b}]}}}]
`

func TestTheFirstFileWins(t *testing.T) {
	var c kubeconfig.Config
	for i, text := range []string{"", "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"), `{"current-context": "b", "users": [{"name": "a"}, {"name": "b"}]}`} {
		if err := c.Add(fmt.Sprint(i), []byte(text)); err != nil {
			t.Fatal(err)
		}
	}
	a, _ := kubeconfig.Find(c.Users, "a")
	b, _ := kubeconfig.Find(c.Users, "b")
	if c.CurrentContext != "a" || len(c.Users) != 2 || a.File != "1" || a.User.Token != "made-up" || b.File != "2" {
		t.Errorf("got %+v", c)
	}
	if info, err := c.Clusters[0].Cluster.Info(); info != `{"server":"https://a.test","config":{"audience":"x"}}` {
		t.Errorf("the plugin is told %s: %v", info, err)
	}
}

func TestErrorsQuoteNothing(t *testing.T) {
	for _, text := range []string{"users: made-up", "made-up: [", strings.Repeat("#", kubeconfig.MaxSize+1)} {
		if err := new(kubeconfig.Config).Add("", []byte(text)); err == nil || strings.Contains(err.Error(), "made-up") {
			t.Errorf("%.20q: got %v", text, err)
		}
	}
	for _, status := range []string{
		`made-up`, `{}`, `{"clientCertificateData": "made-up"}`, `{"token": "made-up\n"}`, `{"token": "x", "expirationTimestamp": "made-up"}`,
		`{"token": "` + strings.Repeat("made-up", 10<<10) + `"}`,
	} {
		if _, err := kubeconfig.ParsePluginReply(`{"kind": "ExecCredential", "status": ` + status + "}"); err == nil || strings.Contains(err.Error(), "made-up") {
			t.Errorf("%.40s: got %v", status, err)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add([]byte(sample))
	f.Fuzz(func(t *testing.T, raw []byte) {
		var c kubeconfig.Config
		if c.Add("", raw) != nil {
			return
		}
		for _, e := range c.Clusters {
			if info, err := e.Cluster.Info(); err == nil {
				if _, err := kubeconfig.PluginRequest("v1", info, ""); err != nil {
					t.Errorf("%s can't be given to a plugin: %v", info, err)
				}
			}
		}
		c.Bytes()
	})
}

func FuzzPluginReply(f *testing.F) {
	f.Add(`{"kind": "ExecCredential", "status": {"token": "x", "expirationTimestamp": "2030-01-01T00:00:00Z"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := kubeconfig.ParsePluginReply(text); err == nil && (r.Token+r.Key == "" || strings.ContainsAny(r.Token, "\r\n")) {
			t.Errorf("%+v was accepted", r)
		}
	})
}
