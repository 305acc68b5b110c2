package lend

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/broker"
	"github.com/postern/postern/internal/format/kubeconfig"
	"github.com/postern/postern/policy"
)

// lendContext lends the only context of a kubeconfig, and loads the rules.
func lendContext(t *testing.T, name, cluster, user string) (*policy.Policy, error) {
	home := t.TempDir()
	path := filepath.Join(home, "config")
	text := fmt.Sprintf("contexts: [{name: %q, context: {cluster: c, user: %[1]q}}]\nclusters: [{name: c, cluster: {%s}}]\nusers: [{name: %[1]q, user: {%[3]s}}]\n", name, cluster, user)
	// A kubeconfig with many clusters is larger than a secret may be.
	if err := os.WriteFile(path, []byte(text+strings.Repeat("# padding\n", 10<<10)), 0o600); err != nil {
		t.Fatal(err)
	}
	q := &ForgeRequest{
		Policy: new(policy.Policy), Home: home, Planted: func(string) bool { return false },
		Resolve: func(context.Context, string) []netip.Addr { return []netip.Addr{netip.MustParseAddr("10.0.0.9")} },
	}
	q.Environ = []string{"KUBECONFIG=" + path}
	g, err := Kubernetes(t.Context(), q, KubernetesRequest{Context: name})
	if err != nil {
		return nil, err
	}
	return policy.Load(policy.Config{Files: []policy.File{{Layer: policy.User, Path: path}}, Contents: map[string]string{path: g.Rules()}, Home: home})
}

func TestContextsThatCanBeLent(t *testing.T) {
	for _, c := range []struct{ name, server, inside string }{
		{"arn:aws:eks:eu-west-1:123456789012:cluster/prod", "https://ABC.eks.test", "https://abc.eks.test"},
		{"default/api-openshift:6443/kube:admin", "https://192.168.49.2:8443/", "https://192.168.49.2:8443"},
		{"a=b ${x} \"c\"\nYAML", "https://0.0.0.0:6550", "https://127.0.0.1:6550"},
		{"123", "https://[::1]:6443/k8s/c-1", "https://[::1]:6443/k8s/c-1"},
	} {
		p, err := lendContext(t, c.name, fmt.Sprintf("server: %q", c.server), "token: made-up")
		if err != nil {
			t.Errorf("%q: %v", c.name, err)
			continue
		}
		var inside kubeconfig.Config
		for _, text := range broker.New(broker.Config{Policy: p}).Files() {
			if err := inside.Add("", text); err != nil || inside.CurrentContext != c.name || inside.Clusters[0].Cluster.Server != c.inside {
				t.Errorf("%q: the sandbox gets %s: %v", c.name, text, err)
			}
		}
		q, _ := policy.ParseRequest(c.inside + "/api/v1/namespaces/default/pods")
		if d := p.Explain(q); d.Verdict != policy.Allow || len(d.Credentials) != 1 || inside.Users == nil {
			t.Errorf("%q: %s: %s", c.name, d.Verdict, d.Message)
		}
	}
}

func TestContextsThatCannotBeLent(t *testing.T) {
	const server, token = `server: "https://k.test"`, "token: made-up"
	for _, c := range [][3]string{
		{`server: "http://k.test"`, token, "not an https URL"},
		{server + ", insecure-skip-tls-verify: true", token, "has verified"},
		{server + ", certificate-authority-data: eA==", token, "holds no certificate"},
		{server + ", certificate-authority: missing.crt", token, "missing.crt"},
		{server, token + ", as: viewer", "impersonates another"},
		{server, "tokenFile: missing", "missing"},
		{server, "client-certificate-data: eA==", "client-key-data"},
		{server, "auth-provider: {name: oidc}", "can't be lent"},
		{server, "exec: {command: missing}", "is not installed"},
	} {
		if _, err := lendContext(t, "k", c[0], c[1]); !strings.Contains(fmt.Sprint(err), c[2]) {
			t.Errorf("%s and %s: got %v, want %q", c[0], c[1], err, c[2])
		}
	}
}
