//go:build linux

package protect

import (
	"context"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/internal/workspace/changeset"
)

const (
	// maxRemoteCalls bounds how often a run has the host contact a remote.
	maxRemoteCalls = 100
	// remoteTimeout bounds the wait for an answer, during which nothing else is judged.
	remoteTimeout = 10 * time.Second
)

// confirmWithRemotes asks the user's remotes whether the remote-tracking refs that have moved really are
// their branches. The sandbox can forge refs and objects, but not a remote's reply. A remote is asked only if
// matter returns true for its tips.
func (g *Guard) confirmWithRemotes(r *repository, matter func(tips []string) bool) {
	repo, ok := g.repositoryOf(changeset.Place{Path: r.Checkout})
	if !ok || g.phase == inspecting {
		return
	}
	settings := g.usersSettings(repo.Common)
	refs := g.statusOf(changeset.Place{Path: r.Checkout}).refs
	for _, s := range settings {
		if s.Key() != "remote.*.url" || !g.isUsersRemote(s.Value, r) {
			continue
		}
		var moved []string
		for name, id := range refs {
			if strings.HasPrefix(name, "refs/remotes/"+s.Subsection+"/") && !r.asked[id] && !repo.WasPushed(name) {
				moved = append(moved, id)
			}
		}
		if moved = without(moved, r.users); g.remoteCalls >= maxRemoteCalls || !matter(moved) {
			continue
		}
		g.remoteCalls++
		branches := g.listRemote(r, s.Value)
		if len(branches) == 0 {
			g.remoteCalls += maxRemoteCalls / 5 // it is asked again, but not often
			continue
		}
		for _, id := range moved {
			if r.asked[id] = true; branches[id] {
				r.confirmed = append(r.confirmed, id)
			}
		}
	}
}

// usersSettings returns what the host has in a git directory's settings.
func (g *Guard) usersSettings(dir string) []gitconfig.Setting {
	p, _ := g.place(filepath.Join(dir, "config"))
	data := g.files[p].Data
	if now, err := g.read(p); err == nil && g.isHosts(now) {
		data = now.Data
	}
	settings, _ := gitconfig.Parse("", data)
	return settings
}

func (g *Guard) isUsersRemote(url string, r *repository) bool {
	path, isLocal := strings.CutPrefix(url, "file://")
	if host, _, hasColon := strings.Cut(url, ":"); isLocal || !hasColon || strings.Contains(host, "/") {
		// git tries the name with .git after it too.
		path = gitconfig.Path(path, g.Home, g.abs(changeset.Place{Path: r.Checkout}))
		if g.MayBePlanted(path) || g.MayBePlanted(path+".git") {
			return false
		}
	}
	return ledger(g.Ledger).isUsersRemote(url)
}

// listRemote returns the commits at the tips of a remote's branches. Once the sandbox has pushed, it may own
// any branch but the default one, so only that one is listed.
func (g *Guard) listRemote(r *repository, url string) map[string]bool {
	if strings.HasPrefix(url, ".") {
		url = filepath.Join(g.abs(changeset.Place{Path: r.Checkout}), url)
	}
	patterns := []string{"HEAD", "refs/heads/*"}
	if g.HasPushed() {
		patterns = patterns[:1]
	}
	ctx, cancel := context.WithTimeout(context.Background(), remoteTimeout)
	defer cancel()
	// Outside any repository, git has only the user's own settings. It has no terminal, and must ask nothing.
	cmd := exec.CommandContext(ctx, r.history.Git, slices.Concat([]string{"ls-remote", "--", url}, patterns)...)
	cmd.Dir, cmd.WaitDelay = "/", time.Second
	cmd.Env = append(g.Environ(), "GIT_DIR=/dev/null", "GIT_TERMINAL_PROMPT=0", "GIT_ASKPASS=", "SSH_ASKPASS=", "SSH_ASKPASS_REQUIRE=never", "GCM_INTERACTIVE=never")
	platform.DetachTree(cmd)
	out, _ := cmd.Output() // with no answer, nothing is confirmed
	branches := map[string]bool{}
	for line := range strings.Lines(string(out)) {
		// A pattern matches the end of a name, too.
		if id, name, _ := strings.Cut(strings.TrimSpace(line), "\t"); name == "HEAD" || strings.HasPrefix(name, "refs/heads/") && len(patterns) > 1 {
			branches[id] = true
		}
	}
	return branches
}
