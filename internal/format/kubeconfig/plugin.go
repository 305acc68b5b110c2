package kubeconfig

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/net/http/httpguts"
)

// maxReply is the most bytes that a plugin may print.
const maxReply = 64 << 10

// clusterInfo is what a plugin is told of its cluster.
type clusterInfo struct {
	Server     string          `json:"server"`
	ServerName string          `json:"tls-server-name,omitempty"`
	CA         []byte          `json:"certificate-authority-data,omitempty"`
	Config     json.RawMessage `json:"config,omitempty"`
}

// Info returns as JSON what a plugin with provideClusterInfo is told of the cluster, apart from its CA.
func (c Cluster) Info() (string, error) {
	info := clusterInfo{Server: c.Server, ServerName: c.ServerName}
	for _, e := range c.Extensions {
		if e.Name != "client.authentication.k8s.io/exec" {
			continue
		}
		var settings any
		err := e.Value.Decode(&settings)
		if err == nil {
			info.Config, err = json.Marshal(settings)
		}
		if err != nil {
			return "", errors.New("the cluster's settings for its plugin can't be written as JSON")
		}
	}
	text, err := json.Marshal(info)
	return string(text), err
}

// PluginRequest returns the variable that tells a plugin what is wanted, as NAME=value. cluster is from Cluster.Info, or
// is empty, and roots is the cluster's CA as PEM.
func PluginRequest(apiVersion, cluster, roots string) (string, error) {
	request := struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Spec       struct {
			Cluster     *clusterInfo `json:"cluster,omitempty"`
			Interactive bool         `json:"interactive"`
		} `json:"spec"`
	}{APIVersion: apiVersion, Kind: "ExecCredential"}
	if cluster != "" {
		if request.Spec.Cluster = (&clusterInfo{CA: []byte(roots)}); json.Unmarshal([]byte(cluster), request.Spec.Cluster) != nil {
			return "", errors.New("cluster_info is not the cluster of an ExecCredential")
		}
	}
	text, err := json.Marshal(request)
	return "KUBERNETES_EXEC_INFO=" + string(text), err
}

// A PluginReply has a token, a certificate with its key, or both.
type PluginReply struct {
	Token       string    `json:"token"`
	Certificate string    `json:"clientCertificateData"` // PEM
	Key         string    `json:"clientKeyData"`         // PEM
	Expires     time.Time `json:"expirationTimestamp"`   // zero if it is good until a server rejects it
}

// ParsePluginReply reads the ExecCredential that a plugin has printed.
func ParsePluginReply(text string) (PluginReply, error) {
	var reply struct {
		Kind   string      `json:"kind"`
		Status PluginReply `json:"status"`
	}
	switch s := &reply.Status; {
	case len(text) > maxReply:
		return PluginReply{}, fmt.Errorf("printed more than %d KiB", maxReply>>10)
	case json.Unmarshal([]byte(text), &reply) != nil || reply.Kind != "ExecCredential":
		return PluginReply{}, errors.New("did not print an ExecCredential in JSON")
	case s.Token == "" && s.Certificate == "" || (s.Certificate == "") != (s.Key == ""):
		return PluginReply{}, errors.New("gave neither a token nor a certificate with its key")
	case !httpguts.ValidHeaderFieldValue(s.Token):
		return PluginReply{}, errors.New("gave a token that can't go in a header")
	}
	return reply.Status, nil
}
