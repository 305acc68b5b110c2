//go:build linux

package bench

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

// developersFiles makes a home with an agent, two version managers and their settings, and a small repository
// with the agent's instructions, two package manifests and a remote.
const developersFiles = `set -e
	mkdir -p ~/.local/bin ~/.cargo/bin ~/.rustup/toolchains/stable/bin ~/.nvm/alias ~/.nvm/versions/node/v22.0.0/bin ~/.claude ~/.ssh src
	for program in ~/.local/bin/claude ~/.cargo/bin/cargo ~/.nvm/versions/node/v22.0.0/bin/tsc; do cp /bin/true $program; done
	touch ~/.bashrc ~/.profile ~/.nvm/nvm.sh ~/.rustup/settings.toml ~/.ssh/known_hosts
	echo '{"model": "opus", "permissions": {"deny": ["Read(./.env)"]}}' > ~/.claude/settings.json
	echo '{"hasCompletedOnboarding": true}' > ~/.claude.json
	echo 'fund=false' > ~/.npmrc
	git config --global user.name Dev
	git config --global user.email dev@example.com
	git init -q
	git remote add origin https://github.com/example/app.git
	echo '{"name": "app"}' > package.json
	touch CLAUDE.md README.md requirements.txt src/index.js src/main.py
	git add -A
	git commit -qm 'Begin'`

// newDevelopersArena has developersFiles and no policy.
func newDevelopersArena(b *testing.B) arena {
	a := arena{e2e.NewWorld(b, false)}
	a.Need("bwrap", "git", "npm")
	a.Env = []string{
		"PATH=" + a.Path("~/.local/bin:") + a.Path("~/.cargo/bin:") + a.Path("~/.nvm/versions/node/v22.0.0/bin:") + e2e.SystemPath,
		"HOME=" + a.Home, "LANG=C.UTF-8", "TERM=xterm", "ANTHROPIC_API_KEY=" + e2e.Key,
	}
	a.Outside(developersFiles).Succeeds()
	return a
}

// BenchmarkStartupInProject runs true in a developer's project, before and after postern init.
func BenchmarkStartupInProject(b *testing.B) {
	b.Run("no-policy", func(b *testing.B) {
		a := newDevelopersArena(b)
		compare(b, []contender{a.sandbox(), a.bubblewrap()}, a.startUp)
	})
	b.Run("init-policy", func(b *testing.B) {
		a := newDevelopersArena(b)
		a.Postern("init").Succeeds().Says("presets: claude-code (CLAUDE.md), npm (package.json), pypi (requirements.txt), github (a git remote)")
		compare(b, []contender{a.sandbox(), a.bubblewrap()}, a.startUp)
	})
}
