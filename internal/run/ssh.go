package run

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/credential/sshagent"
	"github.com/postern/postern/internal/run/provision"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

// These files inside have the keys of the policy's SSH hosts, and the settings that make ssh use them.
const (
	sshKnownHosts = sandbox.OwnDir + "/ssh/known_hosts"
	sshSettings   = sandbox.OwnDir + "/ssh/config"

	maxSSHConfigSize = 1 << 20
	maxSSHIncludes   = 64
)

// sshSystemDirs are where builds of OpenSSH look for ssh_config and ssh_known_hosts.
var sshSystemDirs = []string{"/etc/ssh", "/usr/etc/ssh", "/usr/local/etc"}

func (r *runner) newSSHAgent() *sshagent.Agent {
	a := &sshagent.Agent{Policy: r.Current, Record: r.Record, Places: r.Places}
	if socket := os.Getenv("SSH_AUTH_SOCK"); socket != "" {
		a.HostAgent = r.Project.Abs(socket)
	}
	for _, name := range []string{"known_hosts", "known_hosts2"} {
		a.KnownHosts = append(a.KnownHosts, filepath.Join(r.Project.Home, ".ssh", name))
		for _, dir := range sshSystemDirs {
			a.KnownHosts = append(a.KnownHosts, filepath.Join(dir, "ssh_"+name))
		}
	}
	// The sandbox must not choose host keys, even for a credential that a reload adds later.
	a.KnownHosts = slices.DeleteFunc(a.KnownHosts, func(path string) bool { return fspath.InReach(path, r.Writable) })
	return a
}

// serveSSH serves the sandbox's SSH agent socket, if it has one.
func (r *runner) serveSSH(inside *sandbox.Inside) {
	if inside.SSHAgent != nil {
		agent := r.newSSHAgent()
		r.Go("SSH agent", func(ctx context.Context) { agent.Serve(ctx, inside.SSHAgent) })
	}
}

// addSSH points ssh at postern's agent, and copies in the keys of the policy's SSH hosts.
func (r *runner) addSSH(plan *provision.Plan) error {
	credentials := r.Initial.SSH()
	if len(credentials) == 0 {
		r.addSSHIncludes(plan)
		return nil
	}
	agent := r.newSSHAgent()
	f := provision.New()
	f.Env["SSH_AUTH_SOCK"] = sandbox.SSHAgentPath
	var names []string
	for _, c := range credentials {
		if err := r.checkSSHReach(c, agent); err != nil {
			return fmt.Errorf("%s: %s %w", c.Rule.Position(), c.Rule.ID(), err)
		}
		if c.Agent && agent.HostAgent != "" {
			f.Hide = append(f.Hide, agent.HostAgent)
		}
		for _, t := range c.Targets {
			names = append(names, t.Host.String())
		}
	}
	known, notes := agent.Carried()
	// A key that ssh learnt inside would be preferred next time, and the agent does not know it.
	config := fmt.Sprintf("Match host %s\n  GlobalKnownHostsFile %s\n  UserKnownHostsFile /dev/null\n  UpdateHostKeys no\nMatch all\n",
		strings.Join(names, ","), sshKnownHosts)
	f.Files[sshKnownHosts], f.Files[sshSettings], f.Notes = []byte(known), []byte(config), notes

	found := false
	for _, dir := range sshSystemDirs {
		if path, ok := r.copySSHConfig(f.Files, filepath.Join(dir, "ssh_config"), dir); ok {
			f.Files[path], found = append([]byte(config), f.Files[path]...), true
		}
	}
	if !found {
		f.Env["GIT_SSH_COMMAND"] = "ssh -F " + sshSettings
		f.Notes = append(f.Notes, "this system has no ssh_config to add the host keys to; git finds them, and ssh needs -F "+sshSettings)
	}
	plan.Add(f)
	return nil
}

// addSSHIncludes adds copies of the files that ssh_config includes. With them, ssh starts in a
// run that has no SSH credential, where it may have a key of its own.
func (r *runner) addSSHIncludes(plan *provision.Plan) {
	if r.opts.Posture == Landlock || os.Geteuid() == 0 {
		return // With no mapping of users, root's files still belong to root.
	}
	files := map[string][]byte{}
	for _, dir := range sshSystemDirs {
		// ssh does not mind who owns the first file.
		if path, ok := r.copySSHConfig(files, filepath.Join(dir, "ssh_config"), dir); ok {
			delete(files, path)
		}
	}
	maps.Copy(plan.Files, files)
}

// checkSSHReach refuses a run in which the sandbox could bypass the agent, or choose which host keys it trusts.
func (r *runner) checkSSHReach(c *policy.SSH, agent *sshagent.Agent) error {
	if own := filepath.Join(r.Project.Home, ".ssh", "known_hosts"); c.KnownHosts == "" && !slices.Contains(agent.KnownHosts, own) {
		return fmt.Errorf("depends on %s, which the sandbox could change; take that out of write, or give the credential host_keys", r.Project.Show(own))
	}
	if !c.Agent || agent.HostAgent == "" {
		return nil
	}
	if fspath.InReach(agent.HostAgent, r.Writable) {
		return fmt.Errorf("depends on your SSH agent's socket, %s, which the sandbox could change; keep it outside the workspace", agent.HostAgent)
	}
	socket, _ := fspath.Real(agent.HostAgent)
	for _, granted := range r.settings.Filesystem.Sockets {
		if path, _ := fspath.Real(granted); fspath.Within(socket, path) {
			return fmt.Errorf("would limit nothing, as the sandbox is given your SSH agent itself; take %s out of sockets", granted)
		}
	}
	return nil
}

// copySSHConfig adds to files a system file of ssh's, and those that it includes.
// ssh refuses an included file that is neither root's nor the user's, and inside
// root's files belong to nobody.
func (r *runner) copySSHConfig(files map[string][]byte, name, dir string) (path string, ok bool) {
	if info, err := os.Stat(name); err != nil || info.Mode()&0o004 == 0 {
		return "", false
	}
	path, err := fspath.Real(name)
	if _, seen := files[path]; seen || err != nil || len(files) > maxSSHIncludes ||
		fspath.WithinAny(name, r.layout.Hide) || fspath.WithinAny(path, r.layout.Hide) ||
		!fspath.WithinAny(path, []string{"/etc", "/usr", "/nix/store", "/gnu/store"}) ||
		fspath.Within(path, r.Project.Home) || fspath.InReach(name, r.Writable) {
		return "", false
	}
	text, err := textfile.Read(path, maxSSHConfigSize)
	if err != nil {
		return "", false
	}
	files[path] = text
	for line := range strings.Lines(string(text)) {
		words := strings.FieldsFunc(line, func(c rune) bool { return c <= ' ' || c == '=' || c == '"' })
		if len(words) == 0 || !strings.EqualFold(words[0], "include") {
			continue
		}
		for _, pattern := range words[1:] {
			if !filepath.IsAbs(pattern) {
				pattern = filepath.Join(dir, pattern)
			}
			included, _ := filepath.Glob(pattern)
			for _, name := range included {
				r.copySSHConfig(files, name, dir)
			}
		}
	}
	return path, true
}
