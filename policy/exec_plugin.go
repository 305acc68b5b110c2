package policy

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/postern/postern/policy/internal/hclfile"
)

// An ExecPlugin is a credential's exec_plugin block: one of kubectl's credential plugins, which prints a token or a
// client certificate.
type ExecPlugin struct {
	Command     SecretSource
	Env         []string // Env holds NAME=value pairs that are added to the plugin's environment.
	APIVersion  string
	ClusterInfo string // ClusterInfo, if set, is the JSON object that the plugin is given as spec.cluster.
}

func (f *fileLoader) readExecPlugin(c *Credential, b *hclfile.Block) {
	const group = "client.authentication.k8s.io/"
	command, info := b.Get("command"), b.Get("cluster_info")
	p := &ExecPlugin{APIVersion: cmp.Or(b.Get("api_version").Choice(group+"v1", group+"v1beta1"), group+"v1"), ClusterInfo: info.Text()}
	if source := f.readOptionalSource(c, command); source != nil {
		p.Command = *source
	}
	for _, pair := range b.Get("env").Pairs() {
		if p.Env = append(p.Env, pair.Key+"="+pair.Text); !isVariableName(pair.Key) {
			f.Fail(pair.Line, "the name of a variable has only letters, digits and _")
		}
	}
	if p.ClusterInfo != "" && (!json.Valid([]byte(p.ClusterInfo)) || !strings.HasPrefix(p.ClusterInfo, "{")) {
		info.Fail(`cluster_info is one JSON object, as in "{\"server\": \"https://k8s.corp.example\"}"`)
	}
	c.ExecPlugin, c.sends = p, "the token or client certificate from the plugin "+p.Command.String()
	if b.Finish() && p.Command.Command == nil {
		b.Fail(`exec_plugin needs a program, as in command = command("aws", "eks", "get-token", "--cluster-name", "prod")`)
	} else if p.Env != nil && p.Command.Command != nil {
		// A variable may name a file that the plugin runs or obeys, so it is checked as an argument is.
		c.Sources = append(c.Sources, SecretSource{Command: append(p.Command.Command[:1:1], p.Env...), Dir: p.Command.Dir})
	}
	refusePlace(c, b)
}
