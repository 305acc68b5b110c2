//go:build linux

package tokens

import (
	"bufio"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/spdystream"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/format/payload"
	"github.com/postern/postern/internal/test/e2e"
)

// TestKubectl lends contexts of a real API server. Each of their users is its admin, so only postern refuses anything.
func TestKubectl(t *testing.T) {
	t.Parallel()
	host := e2e.NewWorld(t, false)
	host.Need("kubectl")
	c := newCluster(host)
	c.addShop()
	for name, story := range map[string]func(*e2e.World, *cluster){
		"reading": readsAndNothingElse, "logins": everyKindOfLogin, "rules": asksAndDenies, "streams": carriesStreams, "verbs": readsAsTheServerDoes,
	} {
		t.Run(name, func(t *testing.T) {
			w := e2e.WorldOn(host.Net, t, false)
			// The server's CA is then known only from the kubeconfig.
			w.Env = slices.DeleteFunc(w.Env, func(v string) bool { return strings.HasPrefix(v, "SSL_CERT_FILE=") })
			story(w, c)
		})
	}
}

func TestK3sKeepsItsKubeconfigInEtc(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	const path = "/etc/rancher/k3s/k3s.yaml"
	w.Net.LinkInEtc(map[string]string{"rancher": "/etc/profile.d"})
	w.Net.ReplaceDir("/etc/profile.d", map[string]string{"k3s/k3s.yaml": (&cluster{w: w}).kindConfig("default", "token: "+clusterAdminID)})
	w.Outside("cat " + path).Says(clusterAdminID)
	w.Inside("test ! -e " + path).Succeeds()
	w.Outside("KUBECONFIG=" + path + " " + e2e.Binary() + " lend kubernetes").Succeeds()
	w.Inside("cat ~/.kube/config " + path).Says("token:").Omits(clusterAdminID)
}

// addShop adds a namespace with a secret and a pod, whose node is a mock that serves logs.
func (c *cluster) addShop() {
	for _, manifest := range []string{
		"kind: Namespace\nmetadata:\n  name: shop\n",
		"kind: ServiceAccount\nmetadata:\n  namespace: shop\n  name: default\n",
		"kind: Secret\nmetadata:\n  namespace: shop\n  name: payments\n",
		"kind: Node\nmetadata:\n  name: node\nstatus:\n  addresses: [{type: InternalIP, address: 127.0.0.1}]\n  daemonEndpoints: {kubeletEndpoint: {Port: 10250}}\n",
		"kind: Pod\nmetadata:\n  namespace: shop\n  name: web\nspec:\n  nodeName: node\n  containers: [{name: web, image: none}]\n",
	} {
		c.created(c.create("apiVersion: v1\n" + manifest))
	}
	c.serveTLS(c.w.Net.ListenNear("tcp", "127.0.0.1:10250"), "node", http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "" {
			serveStreams(rw, r)
			return
		}
		fmt.Fprintln(rw, "the kubelet got", r.URL.Path)
	}))
	if r := c.call(http.MethodPut, "/api/v1/namespaces/shop/pods/web/status",
		"apiVersion: v1\nkind: Pod\nmetadata: {namespace: shop, name: web}\nspec: {containers: [{name: web, image: none}]}\nstatus: {phase: Running}\n"); r.status != http.StatusOK {
		c.w.Fatalf("the API server answered %+v", r)
	}
}

// serveStreams is a kubelet's side of an exec, which echoes its input and fails, or of a port-forward to a web server.
func serveStreams(rw http.ResponseWriter, r *http.Request) {
	conn, _, err := http.NewResponseController(rw).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: %s\r\n\r\n", r.Header.Get("X-Stream-Protocol-Version"))
	session, err := spdystream.NewConnection(conn, true)
	if err != nil {
		return
	}
	opened := make(chan *spdystream.Stream, 4)
	go session.Serve(func(s *spdystream.Stream) {
		_ = s.SendReply(http.Header{}, false)
		opened <- s
	})
	streams := map[string]*spdystream.Stream{}
	for {
		select {
		case <-session.CloseChan():
			return
		case s := <-opened:
			streams[s.Headers().Get("Streamtype")] = s
		}
		if data := streams["data"]; data != nil {
			_, _ = http.ReadRequest(bufio.NewReader(data))
			fmt.Fprintf(data, "HTTP/1.0 200 OK\r\n\r\nthe pod's port %s\n", data.Headers().Get("Port"))
		} else if len(streams) == 4 {
			_, _ = io.Copy(streams["stdout"], streams["stdin"])
			fmt.Fprintln(streams["stderr"], "ran", r.URL.Query()["command"])
			fmt.Fprint(streams["error"], `{"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": [{"reason": "ExitCode", "message": "7"}]}}`)
		} else {
			continue
		}
		for _, s := range streams {
			s.Close()
		}
		clear(streams)
	}
}

func (c *cluster) serveTLS(l net.Listener, name string, h http.Handler) {
	pair, err := tls.X509KeyPair(c.w.Net.KeyPair(name))
	c.w.Must(err)
	server := &http.Server{Handler: h, ReadHeaderTimeout: e2e.Timeout, TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}}}
	go func() { _ = server.ServeTLS(l, "", "") }()
	c.w.Cleanup(func() { server.Close() })
}

// An auditRecord is a request as the API server has logged it, before it began to serve it.
type auditRecord struct {
	Stage, Verb, RequestURI string
	User                    struct{ Username string }
	ObjectRef               struct{ Resource, APIGroup, Subresource, Namespace string }
}

func (c *cluster) audited() (all []auditRecord) {
	for line := range strings.Lines(c.w.Read(c.server.Path("audit.jsonl"))) {
		// The last line may be incomplete, but is then a later stage.
		if r := (auditRecord{}); json.Unmarshal([]byte(line), &r) == nil && r.Stage == "RequestReceived" {
			all = append(all, r)
		}
	}
	return all
}

// operations returns the different requests for resources, spelled as in postern's log.
func operations(records []auditRecord) (all []string) {
	for _, r := range records {
		if o := r.ObjectRef; o.Resource != "" {
			all = append(all, r.Verb+" "+payload.Resource{Name: o.Resource, Group: o.APIGroup, Subresource: o.Subresource, Namespace: o.Namespace}.String())
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(all)))
}

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// kindConfig returns a kubeconfig as kind writes it, with a server on the loopback.
func (c *cluster) kindConfig(name, user string) string {
	return fmt.Sprintf(`current-context: %[1]s
contexts:
- {name: %[1]s, context: {cluster: %[1]s, user: %[1]s}}
clusters:
- name: %[1]s
  cluster: {server: "https://127.0.0.1:6443", tls-server-name: %s, certificate-authority-data: %s}
users:
- {name: another, user: {token: not-this-one}}
- {name: %[1]s, user: {%[4]s}}
`, name, apiServerName, inBase64(string(c.w.Net.CA())), user)
}

func readsAndNothingElse(w *e2e.World, c *cluster) {
	pair := c.users.Client("kind-admin", time.Hour, "system:masters")
	w.Write("~/.kube/config", c.kindConfig("kind", "client-certificate-data: "+inBase64(pair.Certificate)+", client-key-data: "+inBase64(pair.Key)))
	w.Postern("lend", "kubernetes", "--namespace", "shop").Succeeds().Says("in the namespace shop of kind", "CN=kind-admin")
	before := len(c.audited())

	sh := w.StartShell()
	sh.Do("kubectl get pods -o name").Prints("pod/web")
	sh.Do("kubectl logs web").Prints("the kubelet got /containerLogs/shop/web/web")
	watch := w.Start(w.Sandboxed("kubectl get serviceaccounts --watch -o name | sed -u /later/q & kubectl get --raw /version >/dev/null; read -r _"))
	watch.Expect("serviceaccount/default")
	c.created(c.create("apiVersion: v1\nkind: ServiceAccount\nmetadata:\n  namespace: shop\n  name: later\n"))
	watch.Expect("serviceaccount/later")
	watch.Proceed()
	watch.Wait()

	refusals := [][2]string{
		{"exec web -- id", "create pods/exec in shop"},
		{"get secret payments", "get secrets in shop"},
		{"get pods --as someone", "impersonating another user"},
		{"get pods --as someone --cache-dir /tmp/empty", "impersonating another user"},
		{"get pods -n kube-system", "list pods in kube-system"},
		{"get pods -A", "list pods across the cluster"},
		{"create token default", "create serviceaccounts/token in shop"},
		{"delete pod web", "delete pods in shop"},
		{"get --raw /api/v1/namespaces/shop/pods/web/proxy/", "get pods/proxy in shop"},
		{"get --raw /api/v1/watch/namespaces/shop/secrets", "watch secrets in shop"},
	}
	for _, r := range refusals {
		sh.Do("kubectl "+r[0]).Fails().Says("postern: blocked", "does not allow "+r[1])
	}
	sh.Do("kubectl get secrets").Says("Error from server (Forbidden): postern: blocked", "to allow it, change credential.kubernetes kind")
	seen := slices.DeleteFunc(c.audited()[before:], func(r auditRecord) bool { return r.User.Username == "admin" })
	want := []string{"get pods in shop", "get pods/log in shop", "list pods in shop", "list serviceaccounts in shop", "watch serviceaccounts in shop"}
	if got := operations(seen); !slices.Equal(got, want) {
		w.Errorf("the server saw %q, want %q", got, want)
	}
	if log := w.Read(c.server.Path("audit.jsonl")); strings.Contains(log, "someone") {
		w.Error("the server saw an impersonation")
	}
	for _, everyday := range [][2]string{
		{"get ns", "kube-system"},
		{"get all", "pod/web"},
		{"describe pod web", "Events:"},
		{"describe ns shop", "No resource quota"},
		{"events", "No events"},
		{"auth can-i list pods", "yes"},
		{"version", "Server Version"},
		{"api-resources", "deployments"},
		{"explain pod.spec", "containers"},
	} {
		sh.Do("kubectl " + everyday[0]).Succeeds().Says(everyday[1]).Omits("blocked")
	}
	sh.Do("kubectl get nodes").Fails().Says("list nodes, which are in no namespace")
	w.SearchInside(strings.Split(pair.Key, "\n")[1]+"\t"+inBase64(pair.Key), "grep -q token ~/.kube/config || exit").Omits("found in")

	// The control: outside, the same context can do these, and the audit log shows them.
	w.Outside("kubectl -n shop get secret payments -o name").Prints("secret/payments")
	w.Outside("kubectl -n shop get pods --as someone").Says(`User "someone" cannot list`)
	if !slices.Contains(operations(c.audited()[before:]), "get secrets in shop") || !strings.Contains(w.Read(c.server.Path("audit.jsonl")), "someone") {
		w.Error("the audit log misses requests")
	}
	w.Postern("explain", "POST", "https://127.0.0.1:6443/api/v1/namespaces/shop/pods").Exits(1).Says("does not allow create pods in shop")
	w.Postern("lend", "kubernetes", "--remove").Succeeds()
	w.Postern("explain", "https://127.0.0.1:6443/api").Exits(1).Says("no rule allows")
}

func everyKindOfLogin(w *e2e.World, c *cluster) {
	pair := c.users.Client("from-files", time.Hour, "system:masters")
	w.Write("~/keys/me.crt", pair.Certificate)
	w.Write("~/keys/me.key", pair.Key)
	w.Write("~/keys/token", clusterAdminID+"\n")
	reply := func(status map[string]string) string {
		text, err := json.Marshal(status)
		w.Must(err)
		return `{"kind": "ExecCredential", "status": ` + string(text) + "}"
	}
	pair = c.users.Client("from-plugin", time.Hour, "system:masters")
	w.Write("~/keys/certificate.json", reply(map[string]string{"clientCertificateData": pair.Certificate, "clientKeyData": pair.Key}))
	w.Write("~/keys/token.json", reply(map[string]string{"token": clusterAdminID, "expirationTimestamp": time.Now().Add(time.Hour).Format(time.RFC3339)}))
	w.Write("~/keys/plugin", "#!/bin/sh\necho \"$1 $KUBERNETES_EXEC_INFO\" >> ~/keys/runs\ncat ~/keys/$1$ENDING\n")
	w.Must(os.Chmod(w.Path("~/keys/plugin"), 0o755))
	plugin := func(kind string) string {
		return "exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: ./plugin, args: [" + kind + "], env: [{name: ENDING, value: .json}], provideClusterInfo: true}"
	}
	// This serves the API below a path, as Rancher does.
	c.serveTLS(w.Net.Listen(":9443"), "rancher.test", http.StripPrefix("/k8s/clusters/c-1", &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "https", Host: apiServerName}) }, Transport: c.client.Transport,
	}))
	rancher := strings.NewReplacer("127.0.0.1:6443", "rancher.test:9443/k8s/clusters/c-1", "tls-server-name: "+apiServerName+",", "")

	list, script := []string{w.Path("~/keys/missing")}, ""
	contexts := [][3]string{
		{"files", "from-files", c.kindConfig("files", "client-certificate: me.crt, client-key: me.key")},
		{"token-file", "admin", strings.Replace(c.kindConfig("token-file", "tokenFile: token"), "127.0.0.1", "localhost", 1)},
		{"rancher", "admin", rancher.Replace(c.kindConfig("rancher", "token: "+clusterAdminID))},
		{"plugin-token", "admin", c.kindConfig("plugin-token", plugin("token"))},
		{"plugin-certificate", "from-plugin", c.kindConfig("plugin-certificate", plugin("certificate"))},
	}
	for _, context := range contexts {
		w.Write("~/keys/"+context[0], context[2])
		list = append(list, w.Path("~/keys/"+context[0]))
	}
	w.Env = append(w.Env, "KUBECONFIG="+strings.Join(list, ":"))
	var want []string
	for _, context := range contexts {
		w.Postern("lend", "kubernetes", "--context", context[0], "-A").Succeeds()
		script += "kubectl --context " + context[0] + " auth whoami -o 'jsonpath={.status.userInfo.username} '; kubectl --context " + context[0] + " get nodes -o name\n"
		want = append(want, context[1]+" node/node")
	}
	// This has postern read every secret at the start, which must not run a plugin.
	w.Policy("audit {\nrecord = [\"exec\"]\narguments = true\n}")
	w.SearchInside(clusterAdminID+"\t"+strings.Split(pair.Key, "\n")[1], script).Says(strings.Join(want, "\n")).Omits("found in")
	runs := strings.Split(strings.TrimSpace(w.Read("~/keys/runs")), "\n")
	if len(runs) != 2 || !strings.Contains(runs[0], `v1beta1","kind":"ExecCredential","spec":{"cluster":{"server":"https://127.0.0.1:6443"`) {
		w.Errorf("each plugin should have run once, and been told of the cluster: %q", runs)
	}

	w.Write("kubeconfig", c.kindConfig("planted", plugin("token")))
	w.Write("~/keys/pointing", c.kindConfig("pointing", "exec: {apiVersion: client.authentication.k8s.io/v1, command: sh, args: ["+w.Path("login.sh")+"]}"))
	for _, file := range []string{"kubeconfig", "~/keys/pointing"} {
		w.Outside("KUBECONFIG=" + w.Path(file) + " " + e2e.Binary() + " lend kubernetes").Fails().Says("a sandbox can write to it")
	}
}

func asksAndDenies(w *e2e.World, c *cluster) {
	w.Write("~/.kube/config", c.kindConfig("dev", "token: "+clusterAdminID))
	w.Postern("lend", "kubernetes", "-n", "shop").Succeeds()
	w.Policy(`allow "more" {
			hosts       = ["127.0.0.1:6443"]
			credentials = ["kubernetes dev"]
			kubernetes {
				verbs     = ["create", "delete"]
				resources = ["configmaps"]
			}
		}
		ask "creating" {
			hosts = ["127.0.0.1:6443"]
			kubernetes {
				verbs     = ["create"]
				resources = ["configmaps"]
			}
		}
		deny "deleting" {
			hosts = ["127.0.0.1:6443"]
			kubernetes { verbs = ["delete"] }
		}`)
	p := w.Start(w.Sandboxed("kubectl create configmap settings; kubectl delete configmap settings"))
	q := w.AwaitQuestion(1)
	if !slices.Equal(q.Operations, []string{"create configmaps in shop"}) {
		w.Errorf("the question is about %q", q.Operations)
	}
	w.Postern("approve", q.ID).Succeeds()
	p.Wait().Says("configmap/settings created", "deny.deleting forbids it")
	if !slices.ContainsFunc(w.Events(), func(e audit.Event) bool {
		return e.Rule == "deny.deleting" && slices.Equal(e.Operations, []string{"delete configmaps in shop"})
	}) {
		w.Error("the refusal is not in the log with its operation")
	}
	if seen := operations(c.audited()); !slices.Contains(seen, "create configmaps in shop") || slices.Contains(seen, "delete configmaps in shop") {
		w.Errorf("the server should have seen the creation, and no deletion: %q", seen)
	}
}

func carriesStreams(w *e2e.World, c *cluster) {
	w.Write("~/.kube/config", c.kindConfig("dev", "token: "+clusterAdminID))
	w.Postern("lend", "kubernetes", "-n", "shop").Succeeds()
	w.Policy(`allow "streams" {
			hosts       = ["127.0.0.1:6443"]
			credentials = ["kubernetes dev"]
			kubernetes {
				verbs     = ["create"]
				resources = ["pods/exec", "pods/portforward"]
			}
		}
		ask "commands" {
			hosts = ["127.0.0.1:6443"]
			kubernetes { resources = ["pods/exec"] }
		}`)
	p := w.Start(w.Sandboxed(`seq 100000 | { kubectl exec -i web -- cat "a b"; echo "status $?" >&2; } | tail -n 1
		kubectl port-forward web 8080:80 | { read -r _; curl -sS http://127.0.0.1:8080; } & read -r _`))
	q := w.AwaitQuestion(1)
	if !strings.HasSuffix(q.Subject(), "with --container=web --stdin -- cat 'a b'") {
		w.Errorf("the question is about %s", q.Subject())
	}
	w.Postern("approve", q.ID).Succeeds()
	p.Expect("100000")
	p.Expect("the pod's port 80")
	p.Proceed()
	p.Wait().Says("ran [cat a b]", "status 7")
}

func readsAsTheServerDoes(w *e2e.World, c *cluster) {
	const pods = "GET /api/v1/namespaces/none/pods"
	for _, line := range []string{
		pods, pods + "/", pods + "/web", pods + "/web?watch=1", pods + "/web/status", pods + "/web/log/more", pods + "?fieldSelector=metadata.name%3Dweb",
		pods + "?watch", pods + "?watch=", pods + "?watch=no", pods + "?watch=FALSE", pods + "?watch=0", pods + "?%77atch=1", pods + "?Watch=1",
		"GET /api/v1/watch/namespaces/none/pods/web", "GET /api/v1/watch/pods", "GET /api/v1/%73ecrets", "HEAD /api/v1/nodes/node",
		"GET /api/v1/namespaces", "GET /api/v1/namespaces/none", "GET /api/v1/namespaces/none/status", "PUT /api/v1/namespaces/none/finalize",
		"GET /api/v1/namespaces/watch/pods", "GET /api/v1/namespaces/api/v1/pods", "GET /api/v1/namespaces/none/namespaces/other/pods",
		"DELETE /apis/apps/v1/namespaces/none/deployments", "PATCH /apis/apps/v1/namespaces/none/deployments/web/scale", "POST /apis/example.com/any/things",
		"GET /api/v1", "GET /apis/apps/v1", "GET /openapi/v3/apis/none/v1",
	} {
		method, uri, _ := strings.Cut(line, " ")
		path, query, _ := strings.Cut(uri, "?")
		r, err := http.NewRequest(method, "https://"+apiServerName+uri, nil)
		w.Must(err)
		r.Header.Set("Authorization", "Bearer "+clusterAdminID)
		before := len(c.audited())
		resp, err := c.client.Do(r)
		w.Must(err)
		resp.Body.Close()
		_, ours := payload.Request{Method: method, Path: path, Query: query}.Read(nil, payload.Kubernetes).Logged()
		theirs := operations(c.audited()[before:])
		if theirs == nil {
			theirs = []string{"get"}
		}
		if !slices.Equal(ours, theirs) {
			w.Errorf("%s: postern reads %q, and the server %q", line, ours, theirs)
		}
	}
}
