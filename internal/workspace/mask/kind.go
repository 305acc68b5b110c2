// Package mask recognises files that hold secrets, such as .env, and produces the masked text that a sandbox
// sees instead.
package mask

import (
	"bytes"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/internal/util/textfile"
)

// A Kind says how a file is masked. The zero Kind is that of a file which is not known to hold secrets.
type Kind int

// These are the kinds.
const (
	// Variables is a file of NAME=value lines. Every value counts as a secret unless it is plainly harmless.
	Variables Kind = iota + 1
	// Script is a shell script, whose assignments are treated as in Variables.
	Script
	// Settings is a tool's settings file, in which only tokens and passwords count as secrets.
	Settings
	// Whole is a file that is entirely secret.
	Whole
	// MaybeKey is a file whose name suits both keys and certificates. It is treated as Whole if it holds a
	// private key.
	MaybeKey
)

// These are in lower case. A name with a slash matches the end of a path.
var (
	names = map[string]Kind{
		".env": Variables, ".envrc": Script, ".dev.vars": Variables, ".flaskenv": Variables, ".secrets": Variables,

		".npmrc": Settings, ".yarnrc": Settings, ".yarnrc.yml": Settings, "bunfig.toml": Settings, ".pypirc": Settings, "pip.conf": Settings,
		"gradle.properties": Settings, "local.properties": Settings, "keystore.properties": Settings, "key.properties": Settings,
		".sentryclirc": Settings, "sentry.properties": Settings, ".my.cnf": Settings, ".s3cfg": Settings,

		"id_rsa": Whole, "id_dsa": Whole, "id_ecdsa": Whole, "id_ed25519": Whole, "id_ecdsa_sk": Whole, "id_ed25519_sk": Whole,
		"master.key": Whole, ".netrc": Whole, ".git-credentials": Whole, ".pgpass": Whole, ".vault-token": Whole, ".vault_pass": Whole,
		"kubeconfig": Whole, ".terraformrc": Whole, "credentials.json": Whole, "credentials.tfrc.json": Whole, "client_secret.json": Whole,
		"service-account.json": Whole, "service_account.json": Whole, "serviceaccountkey.json": Whole,
		"secrets.json": Whole, "secrets.yml": Whole, "secrets.yaml": Whole,
	}
	extensions = map[string]Kind{
		".env": Variables, ".tfvars": Variables,
		".tfstate": Whole, ".p12": Whole, ".pfx": Whole, ".ppk": Whole, ".p8": Whole,
		".pem": MaybeKey, ".key": MaybeKey,
	}
	paths = map[string]Kind{
		".aws/credentials": Settings, ".bundle/config": Settings, ".cargo/credentials.toml": Settings, ".streamlit/secrets.toml": Variables,
		".docker/config.json": Whole, ".kube/config": Whole, ".gem/credentials": Whole,
	}
	// pathEnds are the base names in paths.
	pathEnds = []string{"credentials", "config", "credentials.toml", "secrets.toml", "config.json"}
	// templates are the words that mark an example file, which a project ships for its users to copy.
	templates = []string{"example", "sample", "template", "dist", "defaults", "schema", "tpl"}
)

// MayBeSecret cheaply rules out nearly every file of a large tree by its base name.
func MayBeSecret(name string) bool {
	name = strings.ToLower(name)
	return kindOfName(name) != 0 || slices.Contains(pathEnds, name)
}

func kindOfName(name string) Kind {
	for _, backup := range []string{"~", ".bak", ".old", ".orig", ".backup"} {
		name = strings.TrimSuffix(name, backup)
	}
	starts := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	switch ext := path.Ext(name); {
	case names[name] != 0:
		return names[name]
	case starts(".envrc.") && !isTemplate(name):
		return Script
	case starts(".env.") || starts(".env-") || starts(".env_") || starts(".dev.vars.") || extensions[ext] == Variables:
		if isTemplate(name) {
			return 0
		}
		return Variables
	case strings.HasSuffix(name, ".tfvars.json"):
		return Whole
	default:
		return extensions[ext]
	}
}

func isTemplate(name string) bool {
	switch path.Ext(name) {
	case ".local":
		return false
	case ".ts", ".js", ".md":
		return true
	}
	return slices.ContainsFunc(strings.FieldsFunc(name, func(r rune) bool { return strings.ContainsRune(".-_", r) }), func(word string) bool { return slices.Contains(templates, word) })
}

// KindOf returns the kind of a file from its slash-separated path.
func KindOf(file string) Kind {
	file = strings.ToLower(file)
	dir, name := path.Split(file)
	if kind := paths[path.Base(dir)+"/"+name]; kind != 0 {
		return kind
	} else if strings.HasSuffix("/"+dir, "/config/credentials/") && path.Ext(name) == ".key" {
		return Whole // Rails has one for each environment
	}
	return kindOfName(name)
}

// packages are the directories that package managers fill. The keys in those are published test data.
var packages = []string{"node_modules", "site-packages", "vendor", ".terraform"}

// IsPublished reports whether a path leads into a package that somebody has published.
func IsPublished(file string) bool {
	dirs := strings.Split(file, "/")
	return slices.ContainsFunc(dirs[:max(len(dirs)-2, 0)], func(dir string) bool { return slices.Contains(packages, dir) })
}

// Read returns as much of a regular file as Mask needs. It follows no symbolic link.
func Read(path string) ([]byte, error) {
	f, err := platform.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|platform.NoFollow, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(f, MaxSize+1))
}

// Templates returns, for Masker.Known, the text of the example files beside a file and at the workspace's
// root. It follows no symbolic link, with which a sandbox could pass the secret file off as its own example.
func Templates(path, root string) string {
	var all [][]byte
	for _, file := range []string{path, filepath.Join(filepath.Dir(path), ".env"), filepath.Join(root, ".env")} {
		for _, suffix := range templates[:4] {
			data, _ := Read(file + "." + suffix)
			text, _ := textfile.Decode(data)
			all = append(all, []byte(text))
		}
	}
	return string(bytes.Join(all, []byte("\n")))
}
