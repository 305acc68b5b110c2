package run

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/credential/sshagent"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

// Inside, these hold the named hosts' keys, and the settings that have ssh use them.
const (
	sshKnownHosts = sandbox.OwnDir + "/ssh/known_hosts"
	sshSettings   = sandbox.OwnDir + "/ssh/config"
)

const (
	maxSSHConfigSize = 1 << 20
	maxSSHIncludes   = 64
)

// sshSystemDirs are where builds of OpenSSH look for ssh_config and ssh_known_hosts.
var sshSystemDirs = []string{"/etc/ssh", "/usr/etc/ssh", "/usr/local/etc"}

func (s *session) newSSHAgent() *sshagent.Agent {
	a := &sshagent.Agent{Policy: s.currentPolicy, Record: s.record, Places: secret.Places{Environ: s.environ}}
	if socket := os.Getenv("SSH_AUTH_SOCK"); socket != "" {
		a.HostAgent = s.project.Abs(socket)
	}
	for _, name := range []string{"known_hosts", "known_hosts2"} {
		a.KnownHosts = append(a.KnownHosts, filepath.Join(s.project.Home, ".ssh", name))
		for _, dir := range sshSystemDirs {
			a.KnownHosts = append(a.KnownHosts, filepath.Join(dir, "ssh_"+name))
		}
	}
	// A reload may have a credential fall back on these.
	a.KnownHosts = slices.DeleteFunc(a.KnownHosts, func(path string) bool { return inReach(path, s.writable) })
	return a
}

// serveSSH answers on the sandbox's agent socket, if it has one.
func (s *session) serveSSH(inside *sandbox.Inside) (stop func()) {
	if inside.SSHAgent == nil {
		return func() {}
	}
	agent := s.newSSHAgent()
	agent.Places.Client = dial.OwnClient(s.policy, s.environ)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		agent.Serve(ctx, inside.SSHAgent)
	}()
	return func() {
		cancel()
		<-done
	}
}

// ssh points clients at the agent, and carries the named hosts' keys in.
func (s *session) ssh(hidden []string) (furnishing, error) {
	credentials := s.policy.SSH()
	if len(credentials) == 0 {
		return s.sshIncludes(hidden), nil
	}
	agent := s.newSSHAgent()
	f := furnishing{files: map[string][]byte{}, env: map[string]string{"SSH_AUTH_SOCK": sandbox.SSHAgentPath}}
	var names []string
	for _, c := range credentials {
		if err := s.checkSSHReach(c, agent); err != nil {
			return f, fmt.Errorf("%s: %s %w", c.Rule.Position(), c.Rule.ID(), err)
		}
		if c.Agent && agent.HostAgent != "" {
			f.hide = append(f.hide, agent.HostAgent)
		}
		for _, t := range c.Targets {
			names = append(names, t.Host.String())
		}
	}
	known, notes := agent.Carried()
	// A key that ssh learnt inside would be preferred next time, and the agent does not know it.
	settings := fmt.Sprintf("Match host %s\n  GlobalKnownHostsFile %s\n  UserKnownHostsFile /dev/null\n  UpdateHostKeys no\nMatch all\n",
		strings.Join(names, ","), sshKnownHosts)
	f.files[sshKnownHosts], f.files[sshSettings], f.notes = []byte(known), []byte(settings), notes

	found := false
	for _, dir := range sshSystemDirs {
		if path, ok := s.copySSHConfig(f.files, filepath.Join(dir, "ssh_config"), dir, hidden); ok {
			f.files[path], found = append([]byte(settings), f.files[path]...), true
		}
	}
	if !found {
		f.env["GIT_SSH_COMMAND"] = "ssh -F " + sshSettings
		f.notes = append(f.notes, "this system has no ssh_config to add the host keys to; git finds them, and ssh needs -F "+sshSettings)
	}
	return f, nil
}

// sshIncludes lets ssh start in a run that has no SSH credential, as it may have a key of its own.
func (s *session) sshIncludes(hidden []string) furnishing {
	if s.Posture == Landlock || os.Geteuid() == 0 {
		return furnishing{} // root's files stay root's
	}
	files := map[string][]byte{}
	for _, dir := range sshSystemDirs {
		// ssh does not mind who owns the first file.
		if path, ok := s.copySSHConfig(files, filepath.Join(dir, "ssh_config"), dir, hidden); ok {
			delete(files, path)
		}
	}
	return furnishing{files: files}
}

// checkSSHReach refuses a run in which the sandbox could go round the agent, or choose whom it believes.
func (s *session) checkSSHReach(c *policy.SSH, agent *sshagent.Agent) error {
	if own := filepath.Join(s.project.Home, ".ssh", "known_hosts"); c.KnownHosts == "" && !slices.Contains(agent.KnownHosts, own) {
		return fmt.Errorf("depends on %s, which the sandbox could change; take that out of write, or give the credential host_keys", s.project.Show(own))
	}
	if !c.Agent || agent.HostAgent == "" {
		return nil
	}
	if inReach(agent.HostAgent, s.writable) {
		return fmt.Errorf("depends on your SSH agent's socket, %s, which the sandbox could change; keep it outside the workspace", agent.HostAgent)
	}
	socket, _ := realPath(agent.HostAgent)
	for _, granted := range s.policy.Filesystem().Sockets {
		if path, _ := realPath(granted); fspath.Within(socket, path) {
			return fmt.Errorf("would limit nothing, as the sandbox is given your SSH agent itself; take %s out of sockets", granted)
		}
	}
	return nil
}

// copySSHConfig adds to files a system file of ssh's, and those that it includes.
// ssh refuses an included file that is neither root's nor the user's, and inside
// root's files belong to nobody.
func (s *session) copySSHConfig(files map[string][]byte, name, dir string, hidden []string) (path string, ok bool) {
	if info, err := os.Stat(name); err != nil || info.Mode()&0o004 == 0 {
		return "", false
	}
	path, err := realPath(name)
	if _, seen := files[path]; seen || err != nil || len(files) > maxSSHIncludes ||
		fspath.WithinAny(name, hidden) || fspath.WithinAny(path, hidden) ||
		!fspath.WithinAny(path, []string{"/etc", "/usr", "/nix/store", "/gnu/store"}) ||
		fspath.Within(path, s.project.Home) || inReach(name, s.writable) {
		return "", false
	}
	text, err := textfile.Read(path, maxSSHConfigSize)
	if err != nil {
		return "", false
	}
	files[path] = text
	for line := range strings.Lines(string(text)) {
		words := strings.FieldsFunc(line, func(r rune) bool { return r <= ' ' || r == '=' || r == '"' })
		if len(words) == 0 || !strings.EqualFold(words[0], "include") {
			continue
		}
		for _, pattern := range words[1:] {
			if !filepath.IsAbs(pattern) {
				pattern = filepath.Join(dir, pattern)
			}
			included, _ := filepath.Glob(pattern)
			for _, name := range included {
				s.copySSHConfig(files, name, dir, hidden)
			}
		}
	}
	return path, true
}

// sshSecrets returns the keys and passphrases that a shell may have expanded. No other source is asked.
func (s *session) sshSecrets() (texts []string) {
	for _, c := range s.policy.SSH() {
		for _, source := range []*policy.SecretSource{c.Key, c.Passphrase} {
			if source == nil || source.Env == "" && source.File == "" {
				continue
			}
			reader := &secret.Source{SecretSource: *source, Places: secret.Places{Environ: s.environ}, Text: true}
			if value, err := reader.Get(context.Background()); err == nil {
				texts = append(texts, value.Reveal())
			}
		}
	}
	return texts
}
