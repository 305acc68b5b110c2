//go:build linux

package tokens

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"sync"

	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testca"
)

const (
	apiServerName  = "kubernetes.default.svc"
	clusterAdminID = "made-up-admin-token"
)

// A cluster is a real kube-apiserver and etcd, with no node and no controller.
type cluster struct {
	w      *e2e.World
	client *http.Client
	server e2e.Server // Its directory has the audit log, audit.jsonl.
	users  testca.CA  // It signs the client certificates that the server accepts.
}

func newCluster(w *e2e.World) *cluster {
	w.Helper()
	w.Need("kube-apiserver", "etcd")
	s := w.NewServer(apiServerName)
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	w.Must(err)
	s.Write("accounts.pem", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	s.Write("admin.csv", clusterAdminID+",admin,1,system:masters\n")
	users := testca.New()
	s.Write("users.pem", users.Certificate)
	s.Write("audit.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- {level: None, users: [system:apiserver]}\n- level: Metadata\n")
	for _, program := range []struct{ ready, line string }{
		{"ready to serve client requests", "etcd --data-dir=etcd --listen-client-urls=http://127.0.0.1:2379 " +
			"--advertise-client-urls=http://127.0.0.1:2379 --listen-peer-urls=http://127.0.0.1:2380"},
		{"Serving securely", "kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --secure-port=6443 --advertise-address=192.0.2.1 " +
			"--tls-cert-file=cert.pem --tls-private-key-file=key.pem --token-auth-file=admin.csv --authorization-mode=RBAC " +
			"--client-ca-file=users.pem --audit-policy-file=audit.yaml --audit-log-path=audit.jsonl --kubelet-preferred-address-types=InternalIP " +
			"--service-cluster-ip-range=10.96.0.0/12 --service-account-issuer=https://kubernetes.default.svc.cluster.local " +
			"--service-account-key-file=accounts.pem --service-account-signing-key-file=accounts.pem --enable-priority-and-fairness=false"},
	} {
		var cmd *exec.Cmd
		s.Start(func(c *exec.Cmd) error { cmd = c; return w.Net.Start(c) }, program.ready, strings.Fields(program.line)...)
		// Neither has anything to save, and the API server takes its time to stop.
		w.Cleanup(func() { _ = cmd.Process.Kill() })
	}
	w.Net.Name(apiServerName, "127.0.0.1")
	relayNear(w, w.Net.ListenNear("tcp", "127.0.0.1:443"), "127.0.0.1:6443", new(sync.RWMutex))

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(w.Net.CA())
	c := &cluster{w, &http.Client{Timeout: e2e.Timeout, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots},
		DialContext:     func(context.Context, string, string) (net.Conn, error) { return w.Net.DialNear("127.0.0.1:6443") },
	}}, s, users}
	w.Cleanup(c.client.CloseIdleConnections)
	w.Eventually("kube-apiserver is ready", func() bool { return c.call(http.MethodGet, "/readyz", "").status == http.StatusOK })
	w.Eventually("it gives out service addresses", func() bool {
		const service = "apiVersion: v1\nkind: Service\nmetadata:\n  namespace: default\n  name: first\nspec:\n  clusterIP: 10.96.0.2\n  ports: [{port: 1}]\n"
		return c.create(service).status == http.StatusCreated
	})
	return c
}

type apiReply struct {
	status         int
	body, warnings string
}

// call sends YAML, as the admin.
func (c *cluster) call(method, path, body string) apiReply {
	r, err := http.NewRequest(method, "https://"+apiServerName+path, strings.NewReader(body))
	c.w.Must(err)
	r.Header.Set("Authorization", "Bearer "+clusterAdminID)
	r.Header.Set("Content-Type", "application/yaml")
	resp, err := c.client.Do(r)
	if err != nil {
		return apiReply{body: err.Error()}
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return apiReply{resp.StatusCode, string(text), strings.Join(resp.Header["Warning"], "\n")}
}

// manifestField returns the first value of a key, at the indentation that it is given with.
func manifestField(manifest, key string) string {
	if found := regexp.MustCompile(`(?m)^` + key + `: (\S+)$`).FindStringSubmatch(manifest); found != nil {
		return found[1]
	}
	return ""
}

// create refuses unknown and repeated fields, as kubectl has it do.
func (c *cluster) create(manifest string, options ...string) apiReply {
	at := "/api/v1"
	if version := manifestField(manifest, "apiVersion"); version != "v1" {
		at = "/apis/" + version
	}
	if namespace := manifestField(manifest, "  namespace"); namespace != "" {
		at = path.Join(at, "namespaces", namespace)
	}
	plural := strings.Replace(strings.ToLower(manifestField(manifest, "kind"))+"s", "policys", "policies", 1)
	return c.call(http.MethodPost, path.Join(at, plural)+"?"+strings.Join(append(options, "fieldValidation=Strict"), "&"), manifest)
}

func (c *cluster) created(r apiReply) []byte {
	c.w.Helper()
	if r.status != http.StatusCreated || r.warnings != "" {
		c.w.Fatalf("the API server answered %+v", r)
	}
	return []byte(r.body)
}

// token asks for one as the kubelet does. Without an audience it is for the API server.
func (c *cluster) token(namespace, account string, audiences ...string) string {
	c.w.Helper()
	var issued struct{ Status struct{ Token string } }
	c.w.Must(json.Unmarshal(c.created(c.call(http.MethodPost, path.Join("/api/v1/namespaces", namespace, "serviceaccounts", account, "token"),
		fmt.Sprintf("apiVersion: authentication.k8s.io/v1\nkind: TokenRequest\nspec:\n  audiences: %s\n", audiences))), &issued))
	return issued.Status.Token
}
