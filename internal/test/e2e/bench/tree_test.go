//go:build linux

package bench

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/test/testnet"
)

// sourceTree returns the paths of a made-up project's files below top. As in large repositories, a
// directory has about eight files, a few have hundreds, and the tree is about eight levels deep.
func sourceTree(top string, files int, random *rand.Rand) (paths []string) {
	words := strings.Fields("api Button client common components config core handlers index internal lib models README server test util View")
	extensions := strings.Fields(".go .ts .ts .tsx .js .js .d.ts .js.map .json .md .py .yaml .png")
	pick := func(from []string) string { return from[random.IntN(len(from))] }
	dirs := []string{top}
	for len(paths) < files {
		dir := path.Join(pick(dirs), fmt.Sprint(pick(words), len(dirs)))
		dirs = append(dirs, dir)
		count := 1 + int(random.ExpFloat64()*6)
		if random.IntN(200) == 0 {
			count = 300
		}
		for n := range min(count, files-len(paths)) {
			paths = append(paths, fmt.Sprint(dir, "/", pick(words), "_", n, pick(extensions)))
		}
	}
	return paths
}

// packageTree returns the paths of a node_modules, whose packages have about fifty files each.
func packageTree(files int, random *rand.Rand) (paths []string) {
	for n := 0; len(paths) < files; n++ {
		top := fmt.Sprint("node_modules/package-", n)
		paths = append(paths, top+"/package.json", top+"/LICENSE", top+"/"+[]string{".npmignore", ".eslintrc", ".github/FUNDING.yml", "index.js"}[n%4])
		paths = append(paths, sourceTree(top, int(random.ExpFloat64()*47), random)...)
	}
	return paths[:files]
}

// writeTree creates empty files, so that neither git nor the disk has content to store.
func (a arena) writeTree(dir string, paths []string) {
	made := map[string]bool{}
	for _, name := range paths {
		name = a.Path(path.Join(dir, name))
		a.Must(os.MkdirAll(path.Dir(name), 0o755))
		a.Must(os.WriteFile(name, nil, 0o644))
		for ; name != a.Home && !made[name]; name = path.Dir(name) {
			made[name] = true
			a.Must(testnet.GiveToUser(name))
		}
	}
}

// inMemory puts the home on a tmpfs. A disk's delays would hide postern's cost in a job that writes many files.
func (a arena) inMemory() {
	a.Must(unix.Mount("tmpfs", a.Home, "tmpfs", 0, "mode=755"))
	a.Cleanup(func() { _ = unix.Unmount(a.Home, unix.MNT_DETACH) })
	a.Must(os.MkdirAll(a.Work, 0o755))
	a.Chown(a.Work)
}

// newRepository makes a project in dir with so many tracked files and so many in node_modules, and with init's
// policy for an agent, two registries and a forge.
func (a arena) newRepository(dir string, tracked, installed int) {
	random := rand.New(rand.NewPCG(1, 2))
	a.writeTree(dir, append(sourceTree("src", tracked, random), packageTree(installed, random)...))
	for name, text := range map[string]string{
		".gitignore": "node_modules\n.env\n", ".env": "API_TOKEN=made-up-0123456789abcdef\n",
		"package.json": "{}\n", "requirements.txt": "requests\n", "CLAUDE.md": "Notes\n", ".claude/settings.json": "{}\n",
	} {
		a.Write(path.Join(dir, name), text)
	}
	a.Write("~/.gitconfig", "[user]\nname = Ann\nemail = ann@example.com\n[gc]\nauto = 0\n")
	a.Run(a.unhurried("sh", "-ec", `cd "$0"; git init -qb main; git remote add origin https://github.com/example/app.git; "$1" init
		git add -A; git commit -qm first; git repack -adq; sleep 1; git status`, dir, a.sandbox().prefix[0])).Succeeds()
}
