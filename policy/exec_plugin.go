package policy

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/postern/postern/policy/internal/hclfile"
)

// An ExecPlugin is a credential's exec_plugin block: one of kubectl's credential plugins, which prints a token or a
// client certificate.
type ExecPlugin struct {
	Command     SecretSource
	Args        []PluginSetting // Args follow those of Command.
	Env         []PluginSetting // Env is added to the plugin's environment.
	APIVersion  string
	ClusterInfo string // ClusterInfo, if set, is the JSON object that the plugin is given as spec.cluster.
}

// A PluginSetting is an argument or a variable. It is Text, followed by what Source gives if that is set. The Text of a
// variable begins with NAME=.
type PluginSetting struct {
	Text   string
	Source *SecretSource
}

func (f *fileLoader) readPluginSetting(c *Credential, prefix string, v hclfile.Value) PluginSetting {
	if _, isSource := v.Call(); isSource {
		return PluginSetting{prefix, f.readOptionalSource(c, v)}
	}
	return PluginSetting{Text: prefix + v.Scalar()}
}

func (f *fileLoader) readExecPlugin(c *Credential, b *hclfile.Block) {
	const group = "client.authentication.k8s.io/"
	command, info := b.Get("command"), b.Get("cluster_info")
	p := &ExecPlugin{APIVersion: cmp.Or(b.Get("api_version").Choice(group+"v1", group+"v1beta1"), group+"v1"), ClusterInfo: info.Text()}
	if source := f.readOptionalSecret(command); source != nil {
		p.Command, source.IsPlugin = *source, true
		c.Sources = append(c.Sources, *source)
	}
	if args := b.Get("args"); args.Present() {
		for _, v := range args.Elements() {
			p.Args = append(p.Args, f.readPluginSetting(c, "", v))
		}
	}
	for _, m := range b.Get("env").Members() {
		if p.Env = append(p.Env, f.readPluginSetting(c, m.Name+"=", m.Value)); !isVariableName(m.Name) {
			m.Fail("the name of a variable has only letters, digits and _")
		}
	}
	if p.ClusterInfo != "" && (!json.Valid([]byte(p.ClusterInfo)) || !strings.HasPrefix(p.ClusterInfo, "{")) {
		info.Fail(`cluster_info is one JSON object, as in "{\"server\": \"https://k8s.corp.example\"}"`)
	}
	c.ExecPlugin, c.sends = p, "the token or client certificate from the plugin "+p.Command.String()
	if b.Finish() && p.Command.Command == nil {
		b.Fail(`exec_plugin needs a program, as in command = command("aws", "eks", "get-token", "--cluster-name", "prod")`)
	} else if settings := slices.Concat(p.Args, p.Env); settings != nil && p.Command.Command != nil {
		// A setting may name a file that the plugin runs or obeys, so it is checked as the command's own arguments are.
		words := p.Command.Command[:1:1]
		for _, s := range settings {
			words = append(words, s.Text)
		}
		c.Sources = append(c.Sources, SecretSource{Command: words, Dir: p.Command.Dir, IsPlugin: true})
	}
	refusePlace(c, b)
}

// Reads reports whether source is that of an argument or a variable. p may be nil.
func (p *ExecPlugin) Reads(source SecretSource) bool {
	return p != nil && slices.ContainsFunc(slices.Concat(p.Args, p.Env), func(s PluginSetting) bool {
		return s.Source != nil && s.Source.String() == source.String()
	})
}
