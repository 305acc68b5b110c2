package run

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/protect"
)

// hiddenFilter answers git's reading of a hidden file with what the index has
// for it, so the empty stand-in never becomes a blob. With nothing there, it fails.
var hiddenFilter = []gitconfig.Setting{
	{Section: "filter", Subsection: "postern-hidden", Name: "required", Value: "true"},
	{Section: "filter", Subsection: "postern-hidden", Name: "smudge", Value: "cat"},
	{
		Section: "filter", Subsection: "postern-hidden", Name: "clean",
		Value: `git cat-file blob :0:%f 2>/dev/null || { echo postern: %f is hidden by the policy or holds secrets, and is not what it seems >&2; exit 1; }`,
	},
}

// coveredPaths are lines for one repository's ignore and attributes files.
type coveredPaths struct{ ignore, attributes []byte }

// passOverCovers has git leave hidden and protected files alone. Neither kind
// can be removed, which would stop stash -u and clean half-way.
func (g *gitSetup) passOverCovers(filesDir string) {
	checkouts := map[string]coveredPaths{}
	for i, path := range slices.Concat(g.covered.Hide, g.covered.Protect, g.shadowedFiles()) {
		for _, place := range placesOf(path) {
			checkout, ok := g.checkoutOf(place)
			if !ok {
				continue
			}
			c, pattern := checkouts[checkout], gitconfig.Literal(place[len(checkout):])
			c.ignore = fmt.Appendf(c.ignore, "%s\n", pattern)
			if i < len(g.covered.Hide) {
				// The other attributes would change what the filter gives.
				quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(pattern)
				c.attributes = fmt.Appendf(c.attributes, "\"%s\" filter=postern-hidden -text -ident\n", quoted)
			}
			checkouts[checkout] = c
		}
	}
	// Each is for its own repository: a clone in /tmp may have files of the same names.
	for i, checkout := range slices.Sorted(maps.Keys(checkouts)) {
		repo, _ := gitdir.Claimed(checkout)
		dir, c := fmt.Sprintf("%s/%d/", filesDir, i), checkouts[checkout]
		settings := []gitconfig.Setting{g.extend(gitIgnore, dir, c.ignore)}
		if c.attributes != nil {
			settings = append(append(settings, g.extend(gitAttributes, dir, c.attributes)), hiddenFilter...)
		}
		g.files[dir+"config"] = gitconfig.Format(settings)
		g.settings = append(g.settings, gitconfig.Setting{
			Section: "includeIf", Subsection: "gitdir:" + gitconfig.Literal(repo.Dir), Name: "path", Value: dir + "config",
		})
	}
}

// shadowedFiles returns the files at the top of the workspace that will have a private copy mounted on them.
func (g *gitSetup) shadowedFiles() (paths []string) {
	if g.Posture != Full || g.Review.On {
		return nil
	}
	for _, name := range protect.PlainNames() {
		path := filepath.Join(g.project.Root, name)
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && !g.isUnprotected(path, false) {
			paths = append(paths, path)
		}
	}
	return paths
}

// extend makes a copy in dir of the user's file, with more lines.
func (g *gitSetup) extend(n namedFile, dir string, lines []byte) gitconfig.Setting {
	g.files[dir+n.name] = slices.Concat(g.files[n.path()], []byte("\n"), lines)
	return n.at(dir + n.name)
}

// placesOf returns what a cover of path lies on: the file, and each link on the way.
func placesOf(path string) []string {
	route, err := fspath.Resolve(path)
	if err != nil {
		return []string{path}
	}
	places := []string{route.Real}
	for _, link := range route.Links {
		places = append(places, link.Path)
	}
	return places
}

// checkoutOf returns the innermost checkout that holds path, within a writable
// place. The workspace counts as one, since git init may yet be run there.
func (g *gitSetup) checkoutOf(path string) (string, bool) {
	for dir := filepath.Dir(path); dir != "/" && fspath.WithinAny(dir, g.writable); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(gitdir.Own(dir).Dir); err == nil || dir == g.project.Root {
			return dir, true
		}
	}
	return "", false
}
