package policy_test

import (
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

// onCluster returns a rule with a kubernetes block. In lines, a semicolon ends a line.
func onCluster(kind, lines string) string {
	return kind + " \"k\" {\nhosts = [\"k.test\"]\nkubernetes {\n" + strings.ReplaceAll(lines, ";", "\n") + "\n}\n}\n"
}

// wantClusterVerdicts takes requests as "[METHOD ]PATH", with a comma between them. SHOP stands for that namespace's path.
func wantClusterVerdicts(t *testing.T, text string, want policy.Verdict, requests string) {
	t.Helper()
	p := mustLoad(t, text)
	for line := range strings.SplitSeq(strings.ReplaceAll(requests, "SHOP", "/api/v1/namespaces/shop"), ",") {
		if d := p.Explain(request(t, strings.Replace(line, "/", "https://k.test/", 1))); d.Verdict != want || d.Unread != 0 {
			t.Errorf("%s: got %s (%s), want %s, under\n%s", strings.TrimSpace(line), d.Verdict, d.Message, want, text)
		}
	}
}

func TestKubernetesGrants(t *testing.T) {
	for _, c := range []struct{ block, allowed, refused string }{
		{
			``,
			`SHOP/pods, SHOP/pods?watch=1, SHOP/pods/a/log, /api/v1/nodes, /apis/apps/v1/deployments, /apis/apps/v1/namespaces/a/deployments/b/scale,
			/api, /api/v1, /apis, /apis/apps/v1, /version, /openapi/v3/apis/apps/v1, /readyz, POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews`,
			`SHOP/secrets, /api/v1/watch/secrets, SHOP/pods/a/exec, SHOP/pods/a/attach, SHOP/pods/a/portforward, SHOP/services/a/proxy, /api/v1/proxy/nodes/a,
			/api/v1/nodes/a/log, /apis/kubevirt.io/v1/namespaces/a/vms/b/console, /apis/oauth.openshift.io/v1/oauthaccesstokens, POST SHOP/serviceaccounts/a/token,
			DELETE SHOP/pods/a, /logs/, /metrics, /, POST /api, /api/v2/secrets, /other/api/v1/pods, SHOP/pods/../secrets`,
		},
		{
			`namespaces = ["shop", "team-*"]`,
			`SHOP, SHOP/pods, /api/v1/namespaces/team-a/pods, /apis`,
			`/api/v1/pods, /api/v1/pods?fieldSelector=metadata.namespace%3Dshop, /api/v1/nodes, /api/v1/namespaces, /api/v1/namespaces/shops/pods`,
		},
		{
			``,
			`/apis/external-secrets.io/v1/externalsecrets, /apis/bitnami.com/v1alpha1/sealedsecrets, /apis/metrics.k8s.io/v1beta1/pods`,
			`/apis/clustersecret.io/v1/clustersecrets, /apis/core.gardener.cloud/v1beta1/internalsecrets, /apis/ext.cattle.io/v1/kubeconfigs,
			/apis/dex.coreos.com/v1/signingkeies, /apis/oauth.openshift.io/v1/oauthclients, /apis/storage.loft.sh/v1/accesskeys,
			/apis/clusterpedia.io/v1beta1/collectionresources/any?resources=secrets, /apis/clusterpedia.io/v1beta1/resources/api/v1/secrets,
			/apis/cluster.karmada.io/v1alpha1/clusters/a/proxy/api/v1/secrets, /apis/image.openshift.io/v1/namespaces/a/imagestreams/b/secrets`,
		},
		{`verbs = ["*"]`, `DELETE SHOP/pods, PUT SHOP/pods/a/status`, `POST SHOP/pods/a/exec, POST SHOP/secrets, POST SHOP/serviceaccounts/a/token, PATCH SHOP/pods/a/ephemeralcontainers`},
		{`verbs = ["get", "delete"]; resources = ["pods", "pods/exec"]`, `SHOP/pods/a, DELETE SHOP/pods/a`, `SHOP/pods, DELETE SHOP/pods, SHOP/pods/a/log, SHOP/pods/a/exec`},
		{`resources = ["secrets", "*.apps", "jobs.batch", "/metrics"]`, `SHOP/secrets, /apis/apps/v1/x, /apis/batch/v1/jobs, /metrics`, `SHOP/pods, /apis/other/v1/jobs, POST /metrics`},
		{`namespaces = ["shop"];};kubernetes {;resources = ["nodes"]`, `SHOP/pods, /api/v1/nodes`, `/api/v1/pods`},
		{`server_path = "/k8s/c-1/"`, `/k8s/c-1SHOP/pods, /k8s/c-1/version`, `SHOP/pods, /version, /k8s/c-12/version, /k8s/c-2SHOP/pods, /k8s/c-1/v1/secrets, /k8s/c-1/xSHOP/pods`},
	} {
		wantClusterVerdicts(t, onCluster("allow", c.block), policy.Allow, c.allowed)
		wantClusterVerdicts(t, onCluster("allow", c.block), policy.Deny, c.refused)
	}
}

func TestKubernetesRestrictions(t *testing.T) {
	for _, c := range []struct{ block, matched, passed string }{
		{`verbs = ["get"]; resources = ["secrets"]`, `SHOP/secrets/a, SHOP/secrets, /api/v1/secrets?watch, /k8s/c-1SHOP/secrets, SHOP/%73ecrets`, `SHOP/pods, POST SHOP/secrets, /api`},
		{`verbs = ["get"]; resources = ["pods/exec"]`, `SHOP/pods/a/exec, POST SHOP/pods/a/exec`, `SHOP/pods/a`},
		{`verbs = ["create"]`, `POST SHOP/pods, PUT SHOP/pods/a, SHOP/pods/a/exec, POST /other`, `SHOP/pods, POST /apis/authentication.k8s.io/v1/selfsubjectreviews`},
		{`verbs = ["delete", "update"]; resources = ["pods"]`, `DELETE SHOP/pods, PATCH SHOP/pods/a/status, POST SHOP/pods/a/eviction`, `DELETE SHOP/services/a`},
		{`namespaces = ["shop"]`, `SHOP, DELETE SHOP, SHOP/pods, /api/v1/pods, /apis/longhorn.io/v1/nodes`, `/api/v1/namespaces/other/pods, /api/v1/nodes, /apis`},
		{`resources = ["*/proxy", "/debug/*"]`, `/api/v1/nodes/a/proxy, /api/v1/proxy/nodes/a, /k8s/c-1/%64ebug/pprof, /debug`, `/api/v1/nodes/a, /version`},
	} {
		for kind, verdict := range map[string]policy.Verdict{"deny": policy.Deny, "ask": policy.Ask} {
			text := onCluster(kind, c.block) + `allow "all" { hosts = ["k.test"] }`
			wantClusterVerdicts(t, text, verdict, c.matched)
			wantClusterVerdicts(t, text, policy.Allow, c.passed)
			wantClusterVerdicts(t, text, policy.Deny, `SHOP/pods/..%2Fsecrets`)
		}
	}
}

func TestImpersonationMustBeNamed(t *testing.T) {
	q := request(t, "https://k.test/api/v1/pods")
	q.Content, _ = policy.DescribeContent(nil, []string{"list pods", "impersonate"})
	for verbs, want := range map[string]policy.Verdict{`["*"]`: policy.Deny, `["impersonate"]`: policy.Deny, `["list", "impersonate"]`: policy.Allow} {
		if got := mustLoad(t, onCluster("allow", "verbs = "+verbs)).Explain(q).Verdict; got != want {
			t.Errorf("with %s: got %s, want %s", verbs, got, want)
		}
	}
}

func TestMistakesInKubernetesBlocks(t *testing.T) {
	wantSlipsCaught(t, onCluster("allow", `verbs = ["get"]; resources = ["pods"]; namespaces = ["shop"]; server_path = "/k8s"`), []slip{
		{`"get"`, `"lsit"`, `did you mean "list"`},
		{`"get"`, `"exec"`, `the resource "pods/exec"`},
		{`["get"]`, `[]`, "can match nothing"},
		{`"pods"`, `"secret"`, "plural name"},
		{`"pods"`, `"Pods"`, "in lower case"},
		{`"pods"`, `"pods/*"`, "only NAME can be *"},
		{`"pods"`, `"pods/logs"`, `subresource "log"`},
		{`"pods"`, `"ingress"`, `"ingresses"`},
		{`"shop"`, `"shop,web"`, "a namespace has"},
		{`"/k8s"`, `"k8s"`, "server_path is the path"},
		{`"/k8s"`, `"/api/v1/x"`, "server_path is the path"},
		{`allow`, `deny`, "finds the API at any path"},
	})
	wantSlipsCaught(t, "credential \"k\" {\nhosts = [\"k.test\"]\nexec_plugin {\ncommand = command(\"aws\")\nenv = { A = \"b\" }\ncluster_info = \"{}\"\n}\n}", []slip{
		{`command("aws")`, `env("A")`, "needs a program"},
		{`A =`, `"A=" =`, "the name of a variable"},
		{`"{}"`, `"[]"`, "one JSON object"},
	})
}
