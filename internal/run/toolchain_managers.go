package run

import (
	"os"
	"path/filepath"
	"strings"
)

// A manager installs toolchains in a store of its own. The store is shown
// whether or not it is on PATH, since a project's .venv links into it. Such a
// link is never followed to see what to show: the sandbox could have made it.
type manager struct {
	variable string // moves the store
	dir      string // by default, in the home
	parts    string // patterns for what is shown of it
	keys     string // patterns for the files among those that may hold a token
	choices  string // variables that pick a version
	also     func(*toolchains)
}

// dataDir is where XDG_DATA_HOME is by default.
const dataDir = ".local/share/"

const installKeys = "installs/*/*/etc/npmrc installs/*/*/pip.conf installs/*/*/.condarc installs/maven/*/conf/settings.xml installs/maven/*/*/conf/settings.xml"

var managers = []manager{
	{variable: "PYENV_ROOT", dir: ".pyenv", parts: "versions", keys: "versions/*/pip.conf versions/*/envs/*/pip.conf versions/*/.condarc", choices: "PYENV_VERSION"},
	{variable: "RBENV_ROOT", dir: ".rbenv", parts: "versions", choices: "RBENV_VERSION"},
	{variable: "NODENV_ROOT", dir: ".nodenv", parts: "versions", keys: "versions/*/etc/npmrc", choices: "NODENV_VERSION"},
	{variable: "UV_PYTHON_INSTALL_DIR", dir: dataDir + "uv/python", parts: ".", keys: "*/pip.conf"},
	{variable: "RUSTUP_HOME", dir: ".rustup", parts: "toolchains settings.toml", choices: "RUSTUP_TOOLCHAIN"},
	{variable: "NVM_DIR", dir: ".nvm", parts: "nvm.sh nvm-exec alias versions", keys: "versions/*/*/etc/npmrc"},
	{variable: "FNM_DIR", dir: dataDir + "fnm", parts: "aliases node-versions", keys: "node-versions/*/installation/etc/npmrc"},
	{variable: "VOLTA_HOME", dir: ".volta", parts: "layout.v* tools/image tools/shared tools/user", keys: "tools/image/node/*/etc/npmrc"},
	{variable: "ASDF_DATA_DIR", dir: ".asdf", parts: "installs plugins", keys: installKeys, also: (*toolchains).addToolVersions},
	{variable: "MISE_DATA_DIR", dir: dataDir + "mise", parts: "installs plugins", keys: installKeys, choices: "MISE_ENV", also: (*toolchains).addMise},
}

// store returns where the manager's files are on the host.
func (m manager) store(home string) string {
	if dir := os.Getenv(m.variable); filepath.IsAbs(dir) {
		return filepath.Clean(dir)
	}
	if rest, ok := strings.CutPrefix(m.dir, dataDir); ok && filepath.IsAbs(os.Getenv("XDG_DATA_HOME")) {
		return filepath.Join(os.Getenv("XDG_DATA_HOME"), rest)
	}
	return filepath.Join(home, m.dir)
}

func (t *toolchains) addManager(m manager) {
	store := m.store(t.project.Home)
	if _, err := os.Stat(store); err != nil {
		return
	}
	t.env[m.variable] = store
	t.pass(strings.Fields(m.choices)...)
	if inReach(store, t.writable) {
		return
	}
	for pattern := range strings.FieldsSeq(m.parts) {
		for _, part := range matches(store, pattern) {
			t.grant(part)
		}
	}
	for pattern := range strings.FieldsSeq(m.keys) {
		t.hide = append(t.hide, matches(store, pattern)...)
	}
	if m.also != nil {
		m.also(t)
	}
}

// addToolVersions shows which versions the user has chosen for all projects.
func (t *toolchains) addToolVersions() { t.grant(filepath.Join(t.project.Home, ".tool-versions")) }
