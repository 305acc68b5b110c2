package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/secretkey"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy/internal/hclfile"
)

// A SecretSource says where a secret is kept. Exactly one of Env, File,
// Command, Store, KeyringService and VaultPath is set.
type SecretSource struct {
	Env  string
	File string // File is absolute.
	Key  string // If Key is set, it finds the secret among the settings in File or Env, such as KEY=value lines.
	// InWorkspace is true if File has a Key and lies in the workspace. The sandbox then sees the file with a
	// placeholder for the secret.
	InWorkspace bool
	Command     []string
	Dir         string // Dir is where Command runs: the directory of the policy file.
	// IsPlugin is true if Command only lists a plugin's words, for the checks of what a sandbox could change. Only the
	// broker knows how to run the plugin.
	IsPlugin bool

	Store string // Store is a name in postern's own secret store.

	KeyringService, KeyringAccount string // These name an item in the desktop's keyring.
	VaultPath, VaultField          string // These name a KV version 2 secret. The path starts with the mount.
}

// String returns the source in the policy's own notation.
func (s SecretSource) String() string {
	switch {
	case s.Env != "" && s.Key != "":
		return fmt.Sprintf("env(%q, %q)", s.Env, s.Key)
	case s.Env != "":
		return fmt.Sprintf("env(%q)", s.Env)
	case s.Key != "":
		return fmt.Sprintf("file(%q, %q)", s.File, s.Key)
	case s.File != "":
		return fmt.Sprintf("file(%q)", s.File)
	case s.Store != "":
		return fmt.Sprintf("store(%q)", s.Store)
	case s.KeyringService != "":
		return fmt.Sprintf("keyring(%q, %q)", s.KeyringService, s.KeyringAccount)
	case s.VaultPath != "":
		return fmt.Sprintf("vault(%q, %q)", s.VaultPath, s.VaultField)
	}
	return fmt.Sprintf("command(%q)", strings.Join(s.Command, " "))
}

// secretFunctions are the functions with which a policy names a secret source.
var secretFunctions = []string{"env", "file", "command", "store", "keyring", "vault"}

// function returns the one of secretFunctions that s was written with, or "" for the zero source.
func (s SecretSource) function() string {
	set := []bool{s.Env != "", s.File != "", s.Command != nil, s.Store != "", s.KeyringService != "", s.VaultPath != ""}
	if i := slices.Index(set, true); i >= 0 {
		return secretFunctions[i]
	}
	return ""
}

// variable returns the environment variable that holds the secret or gives access to it, or "".
func (s SecretSource) variable() string {
	if s.VaultPath != "" {
		return "VAULT_TOKEN"
	}
	return s.Env
}

// present returns the sources that are not nil.
func present(sources ...*SecretSource) (all []SecretSource) {
	for _, s := range sources {
		if s != nil {
			all = append(all, *s)
		}
	}
	return all
}

// readOptionalSecret returns nil if the key is absent.
func (f *fileLoader) readOptionalSecret(v hclfile.Value) *SecretSource {
	if !v.Present() {
		return nil
	}
	return new(f.readSecret(v))
}

func (f *fileLoader) readSecret(v hclfile.Value) SecretSource {
	call, ok := v.Call()
	if !ok {
		v.Fail(`a secret is never written in a policy; say where it is kept: env("NAME"), store("NAME"), file("PATH") or command("PROGRAM", "ARG")`)
		return SecretSource{}
	}
	dir := f.dir()
	switch {
	case !slices.Contains(secretFunctions, call.Name):
		v.Fail(fmt.Sprintf("unknown secret source %q; %s", call.Name, hclfile.Suggest(call.Name, secretFunctions)))
	case len(call.Args) == 0 || textfile.Trim(call.Args[0]) == "":
		v.Fail(call.Name + "() needs an argument")
	case call.Name == "command":
		return SecretSource{Command: f.commandLine(call, v.Line, dir), Dir: dir}
	case call.Name == "file":
		path, _ := f.resolve(hclfile.Item{Text: textfile.Trim(call.Args[0]), Line: v.Line}, dir)
		key := textfile.Trim(strings.Join(call.Args[1:], ""))
		if len(call.Args) > 2 || len(call.Args) == 2 && (key == "" || strings.Contains(key, "=") && !strings.HasPrefix(key, "/")) {
			v.Fail(`file() takes a path, and for a file of KEY=value lines the key: file("PATH", "KEY")`)
		}
		inWorkspace := key != "" && f.workspace != "" && fspath.Within(path, f.workspace)
		// Masking finds only a KEY=value line, so the sandbox could read any other secret there.
		if inWorkspace && !secretkey.NamesLine(key) {
			v.Fail("a secret in the workspace must be the whole value of a KEY=value line; keep this file outside the workspace")
		}
		return SecretSource{File: path, Key: key, InWorkspace: inWorkspace}
	case call.Name == "keyring" && len(call.Args) != 2:
		v.Fail(`keyring() takes a service and an account: keyring("SERVICE", "ACCOUNT")`)
	case call.Name == "keyring":
		return SecretSource{KeyringService: textfile.Trim(call.Args[0]), KeyringAccount: textfile.Trim(call.Args[1])}
	case call.Name == "vault":
		return readVault(v, call.Args)
	case call.Name == "env" && len(call.Args) == 2 && isVariableName(call.Args[0]) && (strings.Contains(call.Args[1], "://") || strings.HasPrefix(call.Args[1], "#")):
		return SecretSource{Env: call.Args[0], Key: call.Args[1]}
	case len(call.Args) > 1:
		v.Fail(call.Name + "() takes one argument")
	case call.Name == "store":
		name := textfile.Trim(call.Args[0])
		if err := syntax.CheckSecretName(name); err != nil {
			v.Fail(err.Error())
		}
		return SecretSource{Store: name}
	case !isVariableName(textfile.Trim(call.Args[0])):
		v.Fail("env() takes the name of a variable, without $")
	default:
		return SecretSource{Env: textfile.Trim(call.Args[0])}
	}
	return SecretSource{}
}

func readVault(v hclfile.Value, args []string) SecretSource {
	path := strings.Trim(textfile.Trim(args[0]), "/")
	segments := strings.Split(path, "/")
	switch {
	case len(args) != 2 || textfile.Trim(args[1]) == "":
		v.Fail(`vault() takes a path and a field: vault("secret/app", "api_key")`)
	case len(segments) < 2 || slices.ContainsFunc(segments, func(s string) bool { return s == "" || s == "." || s == ".." }):
		v.Fail(`vault() takes the path as "vault kv get" does, mount first, as in "secret/app"; the server comes from VAULT_ADDR`)
	default:
		return SecretSource{VaultPath: path, VaultField: textfile.Trim(args[1])}
	}
	return SecretSource{}
}

// commandLine returns a command's arguments, with paths resolved. It also splits plain words in one string,
// as in command("gh auth token").
func (f *fileLoader) commandLine(call hclfile.Call, line int, dir string) []string {
	args := call.Args
	if len(args) == 1 && !call.Listed {
		if strings.ContainsAny(args[0], "\"'`$|&;<>()\\*") {
			f.Fail(line, `no shell reads this command; give each argument apart, or use command("sh", "-c", "…")`)
		}
		args = strings.Fields(args[0])
	}
	for i, arg := range args {
		if strings.HasPrefix(arg, "~/") || i == 0 && strings.Contains(arg, "/") {
			args[i], _ = f.resolve(hclfile.Item{Text: arg, Line: line}, dir)
		}
	}
	return args
}
