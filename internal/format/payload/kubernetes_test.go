package payload_test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/format/payload"
)

// inKubernetes reads "METHOD URI", with one header that may be empty.
func inKubernetes(line, header string) *payload.Content {
	method, uri, _ := strings.Cut(line, " ")
	path, query, _ := strings.Cut(uri, "?")
	name, value, _ := strings.Cut(header, ": ")
	return payload.Request{Method: method, Path: path, Query: query, Header: http.Header{name: {value}}}.Read(nil, payload.Kubernetes)
}

// The test TestKubectl compares the usual requests with a real server's readings. These are the others.
func TestKubernetesReadings(t *testing.T) {
	const pods = "/api/v1/namespaces/shop/pods"
	for _, c := range []struct{ line, header, want string }{
		{"GET " + pods + "/web/exec", "", "create pods/exec in shop"},
		{"GET " + pods + "/web/portforward", "Upgrade: websocket", "create pods/portforward in shop"},
		{"GET /api/v1/nodes/a/proxy/exec/shop/web", "Upgrade: WebSocket", "create nodes/proxy"},
		{"GET /api/v1/nodes/a/proxy/exec/shop/web", "Upgrade: SPDY/3.1", "create nodes/proxy"},
		{"GET " + pods + "/web/log", "Upgrade: websocket", "get pods/log in shop"},
		{"GET " + pods + "?watch=true", "Upgrade: websocket", "watch pods in shop"},
		{"GET /api/v1/proxy/namespaces/shop/pods/web/log", "", "get pods/proxy in shop"},
		{"DELETE /api/v1/proxy/nodes", "", "delete nodes/proxy"},
		{"PATCH " + pods + "/web", "Content-Type: application/merge-patch+json", "patch pods in shop"},
		{"PATCH " + pods + "/web", "Content-Type: Application/Apply-Patch+yaml", "patch pods in shop, create pods in shop"},
		{"GET " + pods, "Impersonate-Extra-Scopes: x", "list pods in shop, impersonate"},
		{"GET /version", "Impersonate_user: x", "get, impersonate"},
		{"GET /version", "X-Remote-User: x", "get, impersonate"},
		{"GET /api/endpoints/1/kubernetes" + pods, "", "list pods in shop"},
		{"GET /apis/rbac.authorization.k8s.io/v1/clusterroles/system%3Anode", "", "get clusterroles.rbac.authorization.k8s.io"},

		{"GET " + pods, "Sec-Websocket-Protocol: v4.channel.k8s.io, base64url.bearer.authorization.k8s.io.eA", "a token among"},
		{"OPTIONS " + pods, "", "no verb for OPTIONS"},
		{"get " + pods, "", "no verb for get"},
		{"GET " + pods + "/../secrets", "", "parts of its path"},
		{"GET " + pods + "/web%2Fexec", "", "parts of its path"},
		{"GET " + pods + "/web%252Fexec", "", "parts of its path"},
		{"GET " + pods + "/%2e%2E/secrets", "", "parts of its path"},
		{"GET " + pods + "//", "", "parts of its path"},
		{"GET /api/v1/secrets;x", "", "parts of its path"},
		{"GET /api/v1/Secrets", "", "does not allow"},
		{"GET /api/v1/pods.apps", "", "does not allow"},
		{"GET /api/v1/pods%20in%20shop", "", "does not allow"},
		{"GET /api/v1/watch", "", "below /watch/"},
		{"DELETE /api/v1/watch/pods", "", "below /watch/"},
		{"GET " + pods + "?watch=0&watch=1", "", "asks for a watch"},
		{"GET " + pods + "?a=1;watch=1", "", "asks for a watch"},
		{"GET " + pods + "?" + strings.Repeat("a", 65<<10), "", "query is longer than 64 KiB"},
		{"GET " + pods + strings.Repeat("/a", 33<<10), "", "path is longer than 64 KiB"},
	} {
		content := inKubernetes(c.line, c.header)
		_, operations := content.Logged()
		if fault := content.In(payload.Kubernetes).Fault; strings.Join(operations, ", ") != c.want && !strings.Contains(fmt.Sprint(fault), c.want) {
			t.Errorf("%.80s with %q: got %q and %v, want %q", c.line, c.header, operations, fault, c.want)
		}
	}
}

func TestKubernetesArguments(t *testing.T) {
	const pods = "/api/v1/namespaces/shop/pods"
	for line, want := range map[string]string{
		"GET " + pods + "/web/exec?command=sh&container=a&%63ommand=-c&command=rm+x&container=b&stdin": "--container=a|--stdin|--|sh|-c|rm x",
		"POST " + pods + "/web/attach?stdin=false&command=id":                                          "",
		"DELETE " + pods + "?labelSelector=app%3Dweb&fieldSelector=a%3Db":                              "--selector=app=web|--field-selector=a=b",
		"DELETE " + pods + "?labelSelector=&labelSelector=app%3Dweb":                                   "--all",
		"DELETE " + pods + "/web?labelSelector=app%3Dweb":                                              "",
	} {
		if r := inKubernetes(line, "").In(payload.Kubernetes); strings.Join(r.Args, "|") != want || r.Fault != nil {
			t.Errorf("%s: got %q and %v, want %q", line, r.Args, r.Fault, want)
		}
	}
	if inKubernetes("GET "+pods+"/web/exec?command=id&a;command=rm", "").In(payload.Kubernetes).Fault == nil {
		t.Error("a command that servers may read in two ways is accepted")
	}
}

func FuzzKubernetes(f *testing.F) {
	f.Add("GET /api/v1/namespaces/shop/pods?watch=1", "Impersonate-User: x")
	f.Add("PATCH /k8s/clusters/c/apis/apps/v1/namespaces/shop/deployments/web/scale", "Content-Type: application/apply-patch+yaml")
	f.Add("GET /api/v1/proxy/nodes/a", "Upgrade: websocket")
	f.Fuzz(func(t *testing.T, line, header string) {
		_, operations := inKubernetes(line, header).Logged()
		described, err := payload.Described(nil, operations)
		if _, again := described.Logged(); err != nil || !slices.Equal(again, operations) {
			t.Fatalf("%q comes back from the log as %q: %v", operations, again, err)
		}
		// However the path is written, what a server would take for the secrets is never read as something else.
		_, uri, _ := strings.Cut(line, " ")
		if u, err := url.ParseRequestURI(uri); err == nil && operations != nil && uri[0] == '/' &&
			strings.HasPrefix(strings.Trim(u.Path, "/")+"/", "api/v1/secrets/") && !strings.Contains(operations[0], " secrets") {
			t.Errorf("it is read as %q", operations)
		}
	})
}
