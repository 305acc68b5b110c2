package lend

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/broker"
	"github.com/postern/postern/internal/format/kubeconfig"
	"github.com/postern/postern/internal/secret"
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
		Resolve: func(_ context.Context, host string) []netip.Addr {
			if host == "kubernetes.docker.internal" {
				return []netip.Addr{netip.MustParseAddr("127.0.0.1")}
			}
			return []netip.Addr{netip.MustParseAddr("10.0.0.9")}
		},
	}
	q.Environ = []string{"KUBECONFIG=" + path, "PATH=/usr/bin:/bin"}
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
		{"docker-desktop", "https://kubernetes.docker.internal:6443", "https://127.0.0.1:6443"},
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

func TestAPluginsSecretsStayInTheKubeconfig(t *testing.T) {
	p, err := lendContext(t, "arn:aws:eks:cluster/prod", `server: "https://k.test"`, `exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: sh,
		args: [get-token, --client-secret, made-up-1, --login, spn, --oidc-client-secret=made-up-2],
		env: [{name: AWS_PROFILE, value: prod}, {name: EMPTY, value: ""}, {name: DIR, value: /usr}, {name: ODD, value: /made-up-3}]}`)
	if err != nil {
		t.Fatal(err)
	}
	plugin := p.Credentials()[0].ExecPlugin
	got := plugin.Command.Command
	for _, s := range slices.Concat(plugin.Args, plugin.Env) {
		if s.Source != nil {
			value, err := secret.Places{}.Source(s.Source, true).Get(t.Context())
			if s.Text += "<" + value.Reveal() + ">"; err != nil {
				t.Error(err)
			}
		}
		got = append(got, s.Text)
	}
	const want = "sh get-token --client-secret <made-up-1> --login spn <--oidc-client-secret=made-up-2> AWS_PROFILE=prod EMPTY= DIR=/usr ODD=</made-up-3>"
	if strings.Join(got, " ") != want {
		t.Errorf("got  %s\nwant %s", strings.Join(got, " "), want)
	}
}
