//go:build linux

package workspace

import (
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

// installer defines, for a script that lays a toolchain out in the home:
//
//	program FILE LINE    a program that runs LINE
//	text FILE TEXT
//	link NAME TARGET
//	key FILE...          files with a secret
const installer = `cd
text() { mkdir -p "$(dirname "$1")"; printf '%b\n' "$2" >"$1"; }
program() { text "$1" "#!/bin/sh\n$2"; chmod +x "$1"; }
link() { mkdir -p "$(dirname "$1")"; ln -s "$2" "$1"; }
key() { for file; do text "$file" ` + e2e.PrivateText + `; done; }
runtime() { program "$1/bin/$2" 'cat "$(dirname "$(readlink -f "$0")")/../lib/data"'; text "$1/lib/data" works; }
`

// useToolchain sets variables, in which ~ is the home. A PATH comes before the system's.
func useToolchain(w *e2e.World, variables string) {
	for entry := range strings.FieldsSeq(variables) {
		if entry = strings.ReplaceAll(entry, "~", w.Home); strings.HasPrefix(entry, "PATH=") {
			entry += ":" + e2e.SystemPath
		}
		w.Env = append(w.Env, entry)
	}
}

// Each layout has the files and links of the real one, and its programs look
// for what the real ones do.
var toolchainLayouts = []struct{ name, install, env, run string }{
	{"nvm", `runtime .nvm/versions/node/v22.1.0 node; text .nvm/alias/default v22.1.0
		text .nvm/nvm.sh 'PATH=$NVM_DIR/versions/node/$(cat $NVM_DIR/alias/default)/bin:$PATH'
		key .npmrc .nvm/versions/node/v22.1.0/etc/npmrc`, "NVM_DIR=~/.nvm", ". $NVM_DIR/nvm.sh; node"},
	{"fnm", `runtime .local/share/fnm/node-versions/v22.1.0/installation node
		link .local/share/fnm/aliases/default ~/.local/share/fnm/node-versions/v22.1.0/installation
		link .local/state/fnm_multishells/1_2 ~/.local/share/fnm/aliases/default
		key .local/share/fnm/node-versions/v22.1.0/installation/etc/npmrc`, "PATH=~/.local/state/fnm_multishells/1_2/bin", "node"},
	{
		"volta", `runtime .volta/tools/image/node/22.1.0 node; text .volta/tools/user/platform.json 22.1.0; text .volta/layout.v4 ''
		program .volta/bin/volta-shim 'cd $VOLTA_HOME; test -f layout.v4 && tools/image/node/$(cat tools/user/platform.json)/bin/node'
		link .volta/bin/node ~/.volta/bin/volta-shim; key .volta/hooks.json .volta/tools/image/node/22.1.0/etc/npmrc`,
		"PATH=~/.volta/bin VOLTA_HOME=~/.volta", "node",
	},
	{
		"npm with a prefix", `program .local/lib/node_modules/tool/cli.js 'cat ~/.local/lib/node_modules/dep/data'
		text .local/lib/node_modules/dep/data works; link .local/bin/tool ../lib/node_modules/tool/cli.js; key .local/etc/npmrc`,
		"PATH=~/.local/bin", "tool",
	},
	{"pip for a user", `program .local/bin/tool 'cat ~/.local/lib/python3.12/site-packages/tool/data'
		text .local/lib/python3.12/site-packages/tool/data works; key .local/share/python_keyring/keyring_pass.cfg`, "PATH=~/.local/bin", "tool"},
	{
		"pyenv", `runtime py/versions/3.12.1 python; text py/version 3.9.0; link py/bin/pyenv ../libexec/pyenv
		program py/libexec/pyenv '$PYENV_ROOT/versions/${PYENV_VERSION:-$(cat $PYENV_ROOT/version)}/bin/$2'
		program py/shims/python "$HOME/py/libexec/pyenv exec python"; key py/versions/3.12.1/pip.conf py/.git/config`,
		"PATH=~/py/shims:~/py/bin PYENV_ROOT=~/py PYENV_VERSION=3.12.1", "python",
	},
	{"a venv on pyenv", `runtime .pyenv/versions/3.12.1 python; link code/app/.venv/bin/python ~/.pyenv/versions/3.12.1/bin/python
		key .pypirc`, "", ".venv/bin/python"},
	{
		"a venv on uv", `u=~/data/uv; runtime $u/python/cpython-3.13.1-linux python3.13; link $u/python/cpython-3.13-linux $u/python/cpython-3.13.1-linux
		link code/app/.venv/bin/python $u/python/cpython-3.13-linux/bin/python3.13; key $u/credentials/credentials.toml`,
		"XDG_DATA_HOME=~/data", ".venv/bin/python",
	},
	{"a tool of uv's", `u=~/.local/share/uv; runtime $u/python/cpython-3.13.1-linux python3.13
		link $u/tools/ruff/bin/python $u/python/cpython-3.13.1-linux/bin/python3.13; text $u/tools/ruff/pyvenv.cfg ''
		program $u/tools/ruff/bin/ruff "test -f $u/tools/ruff/pyvenv.cfg && $u/tools/ruff/bin/python"
		link .local/bin/ruff $u/tools/ruff/bin/ruff; key $u/tools/ruff/uv-receipt.toml`, "PATH=~/.local/bin", "ruff"},
	{
		"conda", `runtime miniforge3/envs/dev python; text miniforge3/envs/dev/ssl/openssl.cnf ''
		key miniforge3/.condarc miniforge3/envs/dev/.condarc miniforge3/envs/dev/conda-meta/state miniforge3/envs/dev/etc/conda/activate.d/env.sh`,
		"PATH=~/miniforge3/envs/dev/bin CONDA_PREFIX=~/miniforge3/envs/dev", "test -f $CONDA_PREFIX/ssl/openssl.cnf && python",
	},
	{
		"rustup", `runtime .rustup/toolchains/stable cargo; text .rustup/settings.toml stable; link .cargo/bin/cargo rustup
		program .cargo/bin/rustup '~/.rustup/toolchains/$(cat ~/.rustup/settings.toml)/bin/cargo'; key .cargo/credentials.toml .cargo/config.toml`,
		"PATH=~/.cargo/bin", "cargo",
	},
	{"rustup elsewhere", `runtime rust/toolchains/nightly cargo; program bin/cargo '$RUSTUP_HOME/toolchains/$RUSTUP_TOOLCHAIN/bin/cargo'
		key rust/credentials.toml`, "PATH=~/bin RUSTUP_HOME=~/rust RUSTUP_TOOLCHAIN=nightly", "cargo"},
	{"mise", `m=~/.local/share/mise; runtime $m/installs/node/22.1.0 node; link $m/installs/node/22 ./22.1.0; link $m/shims/node ~/.local/bin/mise
		program .local/bin/mise 'v=$(grep -h ^node $MISE_SYSTEM_CONFIG_FILE ~/.config/mise/config.toml | grep -o 22)'"; $m/installs/node/"'$v/bin/node'
		text .config/mise/config.toml '[tools]\nnode = { version = "22", postinstall = "` + e2e.PrivateText + `" }\n[env]\nTOKEN = "` + e2e.PrivateText + `"'
		key $m/installs/node/22.1.0/etc/npmrc .config/mise/age.txt`, "PATH=~/.local/share/mise/shims", "node"},
	{"asdf", `runtime .asdf/installs/nodejs/22.1.0 node; text .tool-versions 'nodejs 22.1.0'; text .asdf/plugins/nodejs/bin/list ''
		program .asdf/shims/node 'read name v <~/.tool-versions; test -d ~/.asdf/plugins/$name && ~/.asdf/installs/$name/$v/bin/node'
		key .asdf/installs/nodejs/22.1.0/etc/npmrc`, "PATH=~/.asdf/shims", "node"},
	{"Homebrew", `text brew/Cellar/dep/1/lib/data works; link brew/opt/dep ../Cellar/dep/1; link brew/bin/tool ../Cellar/tool/1/bin/tool
		program brew/Cellar/tool/1/bin/tool 'cat ~/brew/opt/dep/lib/data'; key brew/etc/npmrc brew/var/postgres/data`, "PATH=~/brew/bin", "tool"},
	{
		"Java from SDKMAN", `j=~/.sdkman/candidates; runtime $j/java/21 java; text $j/java/21/release ''; text $j/java/21/conf/security ''
		link $j/java/current 21; text $j/maven/3/boot/jar ''; key $j/maven/3/conf/settings.xml .m2/settings.xml
		program $j/maven/3/bin/mvn "cat $j/maven/3/boot/jar "'$JAVA_HOME/conf/security && $JAVA_HOME/bin/java'`,
		"PATH=~/.sdkman/candidates/maven/3/bin JAVA_HOME=~/.sdkman/candidates/java/current", "mvn",
	},
	{
		"Go", `program sdk/go/bin/go 'cat $GOROOT/src/data'; text sdk/go/src/data works; text sdk/go/go.env ''; key .config/go/env`,
		"GOROOT=~/sdk/go", "$GOROOT/bin/go",
	},
	{"Go downloaded", `program sdk/go/bin/go 'test -z $POSTERN_RUN && echo works'; text sdk/go/VERSION 'go1.22.3\ntime'
		runtime go/pkg/mod/golang.org/toolchain@v0.0.1-go1.24.0.linux-` + runtime.GOARCH + ` go
		text code/app/go.mod 'module m\ngo 1.24\ntoolchain go1.23.1'; key go/pkg/mod/corp.test/private@v1.0.0/a.go`, "PATH=~/sdk/go/bin", "go"},
	{"Nix", `runtime ../store/a-tool tool; link ../store/b-env/bin/tool ~/../store/a-tool/bin/tool
		link .local/state/nix/profiles/profile-3-link ~/../store/b-env; link .local/state/nix/profiles/profile profile-3-link
		link .nix-profile ~/.local/state/nix/profiles/profile; key .config/nix/nix.conf`, "PATH=~/.nix-profile/bin", "tool"},
	{"links into the system", `link .local/state/profile-1-link /usr; link .profile-link ~/.local/state/profile-1-link
		link bin/say ~/.profile-link/bin/echo; key .local/state/other`, "PATH=~/bin", "say works"},
}

func TestToolchainsUnderTheHome(t *testing.T) {
	t.Parallel()
	for _, c := range toolchainLayouts {
		t.Run(c.name, func(t *testing.T) {
			e2e.EachUser(t, func(w *e2e.World) {
				sh(w, installer+c.install)
				useToolchain(w, c.env)
				const search = "grep -rs made-up ~ /run/postern"
				w.Outside(c.run).Prints("works")
				w.Outside(search).Says(e2e.PrivateText)
				// The second run meets what the first has left in the private home.
				w.Inside(c.run).Succeeds().Prints("works").Omits("postern:")
				w.Inside(`find ~ -type f ! -path "$PWD/*" -exec sh -c 'echo exit 1 >"$0"' {} \; 2>/dev/null;` + search + ";" + c.run).Prints("works")
				w.Outside(c.run).Prints("works")
			})
		})
	}
}

func TestAPlantedLinkShowsNoToolchain(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		sh(w, installer+`runtime secret python; text secret/lib/data `+e2e.PrivateText+`; text secret/versions/data `+e2e.PrivateText+`
			text secret/pyvenv.cfg ''; runtime sdk go; text sdk/VERSION go1.22.3; mkdir -p go/pkg/mod/golang.org/toolchain@v0.0.1-go1.24.0-x
			runtime secret.linux-`+runtime.GOARCH+` go; key secret.linux-*/lib/data`)
		useToolchain(w, "PATH=~/sdk/bin VIRTUAL_ENV=~/code/app/.venv JAVA_HOME=~/code/app/jdk PYENV_ROOT=~/code/app/py")
		w.Inside(`set -e; mkdir -p .venv/bin; ln -s ~/secret/bin/python .venv/bin; echo home = ~/secret/bin >.venv/pyvenv.cfg
			ln -s ~/secret jdk; ln -s ~/secret py; echo toolchain go1.24.0-x/../../../../../secret >go.mod`).Succeeds()
		const probe = "grep -rs made-up ~"
		w.Inside(probe).Omits(e2e.PrivateText)

		// The control: the same link, out of the sandbox's reach, is followed.
		w.Must(os.Symlink(w.Path("~/secret"), w.Path("~/jdk")))
		useToolchain(w, "JAVA_HOME=~/jdk")
		w.Inside(probe).Says(e2e.PrivateText)
	})
}

func TestOnlyVersionsComeFromTheSettingsOfMise(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/.local/share/mise/installs/none", "")
		w.Write("~/.config/mise/config.toml", strings.ReplaceAll(`[tools]
node.version = "22"
node.install_env.TOKEN = "SECRET"
"npm:a.b" = 'latest' # a tool
go = { os = ["linux"], version = "1.26", install_env = {
  TOKEN = "SECRET"
} }
python = ["3.12", "3.13"]
`, "SECRET", e2e.PrivateText))
		w.Inside("cat $MISE_SYSTEM_CONFIG_FILE").Prints(`[tools]
node = "22"
"npm:a.b" = 'latest'
go = "1.26"
python = ["3.12", "3.13"]`)
	})
}

func TestAnotherWorkspacesEnvironmentShowsAndRunsNothing(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Need("npm")
		w.Write("~/.ssh/key", e2e.PrivateText)
		w.Write("~/code/next/file", "")
		w.Write("~/.npmrc", "registry=https://npm.test/\n")
		useToolchain(w, "PATH=~/code/app/.venv/bin VIRTUAL_ENV=~/code/app/.venv CONDA_PREFIX=~/code/app/.venv")
		sh(w, installer+`program bin/conda 'echo "{\\"channel_alias\\": \\"https://conda.test/${CONDA_PREFIX##*/}\\"}"'`)
		w.Inside(installer + `cd code/app; runtime .venv tool; link .venv/lib64 lib; link .venv/share ~/.ssh; link .venv/bin/.env ~/code/next
			for name in npm node; do program .venv/bin/$name 'touch ~/ran'; done`).Succeeds()

		w.Cwd = w.Path("~/code/next")
		w.Inside("tool; cat $VIRTUAL_ENV/lib64/data ~/.ssh/key").Prints("works\nworks")
		w.Postern("presets", "npm").Succeeds()
		w.Outside("test -e ~/ran").Fails()
		w.Outside("PATH=~/bin " + e2e.Binary() + " presets conda").Succeeds().Says("conda.test").Omits(".venv")
	})
}
