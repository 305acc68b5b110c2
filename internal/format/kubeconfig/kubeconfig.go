// Package kubeconfig reads and writes kubectl's configuration, and the messages of its credential plugins. No error
// quotes the text, which may hold a secret.
package kubeconfig

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/postern/postern/internal/util/textfile"
)

// MaxSize is the most bytes that a kubeconfig may have.
const MaxSize = 4 << 20

// A Config is one kubeconfig, or several that have been merged.
type Config struct {
	APIVersion     string  `yaml:"apiVersion"`
	Kind           string  `yaml:"kind"`
	CurrentContext string  `yaml:"current-context"`
	Contexts       []Entry `yaml:"contexts"`
	Clusters       []Entry `yaml:"clusters"`
	Users          []Entry `yaml:"users"`
}

// An Entry is a named context, cluster or user.
type Entry struct {
	Name    string  `yaml:"name"`
	Context Context `yaml:"context,omitempty"`
	Cluster Cluster `yaml:"cluster,omitempty"`
	User    User    `yaml:"user,omitempty"`
	// File is the kubeconfig that has the entry. The entry's relative paths start at its directory.
	File string `yaml:"-"`
}

// A Context pairs a cluster with a user.
type Context struct {
	Cluster   string `yaml:"cluster"`
	User      string `yaml:"user"`
	Namespace string `yaml:"namespace,omitempty"`
}

// A Cluster says how to reach an API server.
type Cluster struct {
	Server     string      `yaml:"server"`
	ServerName string      `yaml:"tls-server-name,omitempty"`
	CAFile     string      `yaml:"certificate-authority,omitempty"`
	CAData     string      `yaml:"certificate-authority-data,omitempty"` // base64
	Insecure   bool        `yaml:"insecure-skip-tls-verify,omitempty"`
	ProxyURL   string      `yaml:"proxy-url,omitempty"`
	Extensions []Extension `yaml:"extensions,omitempty"`
}

// An Extension holds a tool's own settings for a cluster.
type Extension struct {
	Name  string    `yaml:"name"`
	Value yaml.Node `yaml:"extension"`
}

// A User says how to log in.
type User struct {
	Token           string `yaml:"token,omitempty"`
	TokenFile       string `yaml:"tokenFile,omitempty"`
	CertificateFile string `yaml:"client-certificate,omitempty"`
	CertificateData string `yaml:"client-certificate-data,omitempty"`
	KeyFile         string `yaml:"client-key,omitempty"`
	KeyData         string `yaml:"client-key-data,omitempty"`
	Exec            *Exec  `yaml:"exec,omitempty"`

	As       string   `yaml:"as,omitempty"`
	AsUID    string   `yaml:"as-uid,omitempty"`
	AsGroups []string `yaml:"as-groups,omitempty"`
}

// An Exec is a credential plugin.
type Exec struct {
	APIVersion         string                         `yaml:"apiVersion"`
	Command            string                         `yaml:"command"`
	Args               []string                       `yaml:"args,omitempty"`
	Env                []struct{ Name, Value string } `yaml:"env,omitempty"`
	InteractiveMode    string                         `yaml:"interactiveMode,omitempty"`
	ProvideClusterInfo bool                           `yaml:"provideClusterInfo,omitempty"`
}

// Add merges the text of a file into c. As for the files in KUBECONFIG, the first to define a name or the current
// context wins.
func (c *Config) Add(file string, raw []byte) error {
	if len(raw) > MaxSize {
		return fmt.Errorf("it is larger than %d MiB", MaxSize>>20)
	}
	text, err := textfile.Decode(raw)
	if err != nil {
		return errors.New("it is not text")
	}
	var next Config
	if err := yaml.Unmarshal([]byte(text), &next); err != nil {
		return errors.New("it is not a kubeconfig; kubectl config view says why")
	}
	merge := func(have, more []Entry) []Entry {
		taken := map[string]bool{}
		for _, e := range have {
			taken[e.Name] = true
		}
		for _, e := range more {
			if !taken[e.Name] {
				e.File, taken[e.Name] = file, true
				have = append(have, e)
			}
		}
		return have
	}
	c.CurrentContext = cmp.Or(c.CurrentContext, next.CurrentContext)
	c.Contexts, c.Clusters, c.Users = merge(c.Contexts, next.Contexts), merge(c.Clusters, next.Clusters), merge(c.Users, next.Users)
	return nil
}

// Find returns the entry with a name.
func Find(entries []Entry, name string) (Entry, bool) {
	if i := slices.IndexFunc(entries, func(e Entry) bool { return e.Name == name }); i >= 0 {
		return entries[i], true
	}
	return Entry{}, false
}

// Bytes returns c as YAML.
func (c Config) Bytes() []byte {
	c.APIVersion, c.Kind = "v1", "Config"
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	_ = encoder.Encode(c) // It is made of strings, and of nodes that were read from YAML.
	return text.Bytes()
}

// Join merges two kubeconfigs. It returns false if either is none.
func Join(first, second []byte) ([]byte, bool) {
	var c Config
	if c.Add("", first) != nil || c.Add("", second) != nil {
		return nil, false
	}
	return c.Bytes(), true
}
