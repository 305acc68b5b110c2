//go:build linux

package tokens

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func readExample(w *e2e.World, name string) string {
	w.Helper()
	text, err := os.ReadFile("../../../../examples/" + name)
	w.Must(err)
	return string(text)
}

// These are what the test reads of the objects, as the API server gives them back.
type (
	podSpec struct {
		ServiceAccountName string
		DNSConfig          struct{ Nameservers []string }
		Containers         []struct {
			Command, Args                               []string
			Ports                                       []namedPort
			StartupProbe, LivenessProbe, ReadinessProbe struct{ HTTPGet struct{ Path, Port string } }
		}
		Volumes []struct {
			Projected struct {
				Sources []struct{ ServiceAccountToken struct{ Audience string } }
			}
		}
	}
	namedPort struct {
		Name, Protocol string
		ContainerPort  int
	}
	labelSelector struct{ MatchLabels map[string]string }
	deployment    struct {
		Spec struct {
			Template struct {
				Metadata struct{ Labels map[string]string }
				Spec     podSpec
			}
		}
	}
	networkPolicy struct {
		Spec struct {
			PodSelector labelSelector
			PolicyTypes []string
			Egress      []struct {
				To    []struct{ NamespaceSelector, PodSelector labelSelector }
				Ports []struct {
					Protocol string
					Port     int
				}
			}
		}
	}
)

func TestKubernetesTakesTheManifestsAndItsTokensIdentifyAClient(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeReplicaKeys(w)
	newPostgres(w)
	c := newCluster(w)

	mistakes := map[string][3]string{
		"Deployment":    {"readinessProbe:", "readynessProbe:", "unknown field"},
		"Service":       {"protocol: UDP", "protocol: DNS", "Unsupported value"},
		"NetworkPolicy": {"podSelector: {}", "podSelectors: {}", "unknown field"},
		"Pod":           {"runAsNonRoot: true", "runAsNonRoot: false", "violates PodSecurity"},
	}
	objects := map[string][]byte{}
	for manifest := range strings.SplitSeq(readExample(w, "kubernetes/gateway.yaml")+"---\n"+readExample(w, "kubernetes/agents.yaml"), "---\n") {
		kind := manifestField(manifest, "kind")
		if m, ok := mistakes[kind]; ok {
			wantIn(w, c.create(strings.Replace(manifest, m[0], m[1], 1), "dryRun=All").body, `"Failure"`, m[2])
		}
		objects[kind] = c.created(c.create(manifest))
	}
	var gateway deployment
	var fence networkPolicy
	var agent struct{ Spec podSpec }
	var service struct{ Spec struct{ ClusterIP string } }
	for kind, object := range map[string]any{"Deployment": &gateway, "NetworkPolicy": &fence, "Pod": &agent, "Service": &service} {
		w.Must(json.Unmarshal(objects[kind], object))
	}
	container, ports := gateway.Spec.Template.Spec.Containers[0], map[string]string{}
	for _, p := range container.Ports {
		ports[p.Name] = fmt.Sprint(p.ContainerPort)
	}

	// No network plug-in runs here, so this is as far as the NetworkPolicy can be checked.
	if egress := fence.Spec.Egress; len(fence.Spec.PodSelector.MatchLabels) > 0 || !slices.Contains(fence.Spec.PolicyTypes, "Egress") ||
		len(egress) != 1 || len(egress[0].To) != 1 || !maps.Equal(egress[0].To[0].PodSelector.MatchLabels, gateway.Spec.Template.Metadata.Labels) ||
		egress[0].To[0].NamespaceSelector.MatchLabels["kubernetes.io/metadata.name"] != "postern" ||
		fmt.Sprint(egress[0].Ports) != fmt.Sprintf("[{TCP %s} {UDP %s}]", ports["proxy"], ports["dns"]) {
		w.Errorf("the agents have another way out than the gateway: %+v", fence)
	}

	// The containers' own command lines and the policy run, with their volumes moved into the home.
	moved := strings.NewReplacer("/run/gateway/ca", w.Path("~/keys/ca"), "/var/run/secrets/", w.Path("~/pod")+"/", "/run/", w.Path("~/pod")+"/")
	inPod := func(words []string) (all []string) {
		for _, word := range words {
			all = append(all, moved.Replace(word))
		}
		return all
	}
	for path, text := range map[string]string{
		"/run/gateway/policy/policy.hcl":                       moved.Replace(readExample(w, "kubernetes/policy.hcl")),
		"/run/gateway/secrets/database-url":                    databaseURL,
		"/run/gateway/secrets/database-key":                    databaseKey + "\n",
		"/run/gateway/secrets/tracker-token":                   "made-up-tracker-key",
		"/var/run/secrets/kubernetes.io/serviceaccount/ca.crt": string(w.Net.CA()),
		"/var/run/secrets/kubernetes.io/serviceaccount/token":  c.token("postern", gateway.Spec.Template.Spec.ServiceAccountName),
	} {
		w.Write(moved.Replace(path), text)
	}
	w.Cwd = "/"
	r := beginServing(w, inPod(container.Args), nil)
	r.awaitSaying("DNS on ")
	for _, probe := range []struct{ Path, Port string }{container.StartupProbe.HTTPGet, container.LivenessProbe.HTTPGet, container.ReadinessProbe.HTTPGet} {
		w.Eventually(probe.Path+" passes", func() bool { return w.Outside("curl -f http://127.0.0.1:"+ports[probe.Port]+probe.Path).Status == 0 })
	}
	w.Need("dig")
	dig := "dig +time=30 @127.0.0.1 -p " + ports["dns"]
	w.Outside(dig + " +short postern.postern.svc").Prints(service.Spec.ClusterIP).Prints(agent.Spec.DNSConfig.Nameservers[0])
	w.Outside(dig + " api.tracker.example").Says("NXDOMAIN")
	r.postern("approvals", "--policy", moved.Replace("/run/gateway/policy/policy.hcl")).Succeeds().Prints("nothing is waiting")

	w.Net.Mux.HandleFunc("api.tracker.example/", func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprint(rw, r.Header.Get("Authorization") == "Bearer made-up-tracker-key")
	})
	w.Net.Name("postern.postern.svc", "127.0.0.1")
	w.Net.Replace("/etc/ssl/certs/ca-certificates.crt", w.Read("~/keys/ca/identity.pem")+w.Read("~/keys/ca/inspection.pem"))
	runAgent := func(token string) e2e.Result {
		w.Helper()
		w.Write(moved.Replace("/run/agent/token"), token)
		cmd := w.Command(inPod(slices.Concat(agent.Spec.Containers[0].Command, agent.Spec.Containers[0].Args))...)
		cmd.Env = []string{"PATH=" + e2e.SystemPath}
		return w.Run(cmd)
	}
	account, audience := agent.Spec.ServiceAccountName, agent.Spec.Volumes[0].Projected.Sources[0].ServiceAccountToken.Audience
	runAgent(c.token("agents", account, audience)).Succeeds().Prints("true")
	wantIn(w, w.Read(r.log), `"client":"coder"`)

	for _, other := range [][2]string{{"agents", "other"}, {"postern", account}} {
		c.created(c.create(fmt.Sprintf("apiVersion: v1\nkind: ServiceAccount\nmetadata:\n  namespace: %s\n  name: %s\n", other[0], other[1])))
		runAgent(c.token(other[0], other[1], audience)).Fails().Says("407")
	}
	runAgent(c.token("agents", account, "vault")).Fails().Says("407")
	runAgent(c.token("agents", account)).Fails().Says("407")
}

func TestDeploymentExamplesPassCheck(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	for _, name := range []string{"ca.crt", "identity.pem", "inspection.pem"} {
		w.Write("~/policies/"+name, string(w.Net.CA()))
	}
	for _, name := range []string{"kubernetes/policy.hcl", "systemd/policy.hcl", "docker/policy.hcl", "github-actions/gateway.hcl", "github-actions/runner.hcl"} {
		w.Write("~/policies/policy.hcl", strings.ReplaceAll(readExample(w, name), "/var/run/secrets/kubernetes.io/serviceaccount/", ""))
		w.Postern("check", w.Path("~/policies/policy.hcl")).Succeeds()
	}
}
