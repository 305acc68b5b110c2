package gitenv

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/run/provision"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/mask"
)

// filter returns the settings of a git filter that is required, and changes nothing on checkout.
func filter(name, clean string) []gitconfig.Setting {
	return []gitconfig.Setting{
		{Section: "filter", Subsection: name, Name: "required", Value: "true"},
		{Section: "filter", Subsection: name, Name: "smudge", Value: "cat"},
		{Section: "filter", Subsection: name, Name: "clean", Value: clean},
	}
}

const (
	// cleanHidden gives git the index's version of a hidden or masked file, so that what the
	// sandbox sees in its place is never committed. It fails if the index has no version.
	cleanHidden = `git cat-file blob :0:%f 2>/dev/null || { echo postern: %f is hidden by the policy or holds secrets, and is not what it seems >&2; exit 1; }`
	// cleanCopy refuses a copy that the sandbox has made of a masked file. copyAttributes says which files it checks.
	cleanCopy      = `if grep -qs "^` + mask.Mark + `" %f; then echo postern: %f has placeholders from a masked file, so delete it or ignore it >&2; exit 1; fi; cat`
	copyAttributes = ".env* filter=postern-copy\n*.env filter=postern-copy\n.npmrc* filter=postern-copy\n*.tfvars* filter=postern-copy\n"
)

// MaskedFiles returns the files that make git treat masked files as it does hidden ones,
// by their names within c.MaskedDir. They are not part of the plan, which Plan returned,
// because the masked files are found later and change during the run.
func MaskedFiles(c Config, plan provision.Plan, masked []string) map[string][]byte {
	c.Hide = slices.Concat(c.Hide, masked)
	b := &builder{Config: c, plan: provision.New(), settings: filter("postern-copy", cleanCopy)}
	b.plan.Files[ignoreFile.path()] = plan.Files[ignoreFile.path()]
	b.plan.Files[attributesFile.path()] = slices.Concat([]byte(copyAttributes), plan.Files[attributesFile.path()])
	b.excludeMounts(c.MaskedDir)
	files := map[string][]byte{"config": gitconfig.Format(b.settings)}
	for path, text := range b.plan.Files {
		if name, ok := fspath.Below(path, c.MaskedDir); ok {
			files[name] = text
		}
	}
	return files
}

// excludeMounts has git ignore hidden and protected files, with settings that it puts in dir.
// Such files are mount points that can't be removed, so git stash -u and git clean would fail halfway.
func (b *builder) excludeMounts(dir string) {
	ignore, attributes := map[string][]byte{}, map[string][]byte{} // lines for each checkout
	for i, mount := range slices.Concat(b.Hide, b.Protect, b.Mounted) {
		for _, path := range fspath.WithLinks(mount) {
			checkout, ok := b.checkoutOf(path)
			if !ok {
				continue
			}
			pattern := gitconfig.Literal(path[len(checkout):])
			ignore[checkout] = fmt.Appendf(ignore[checkout], "%s\n", pattern)
			if i < len(b.Hide) {
				// The text and ident attributes would change the filter's output.
				quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(pattern)
				attributes[checkout] = fmt.Appendf(attributes[checkout], "\"%s\" filter=postern-hidden -text -ident\n", quoted)
			}
		}
	}
	// Each repository gets its own settings, because a clone in /tmp may have files of the same names.
	for i, checkout := range slices.Sorted(maps.Keys(ignore)) {
		repo, _ := gitdir.Claimed(checkout)
		dir := fmt.Sprintf("%s/%d/", dir, i)
		own := []gitconfig.Setting{b.extend(ignoreFile, dir, ignore[checkout])}
		if lines := attributes[checkout]; lines != nil {
			own = append(append(own, b.extend(attributesFile, dir, lines)), filter("postern-hidden", cleanHidden)...)
		}
		b.plan.Files[dir+"config"] = gitconfig.Format(own)
		b.settings = append(b.settings, gitconfig.Setting{
			Section: "includeIf", Subsection: "gitdir:" + gitconfig.Literal(repo.Dir), Name: "path", Value: dir + "config",
		})
	}
}

// extend puts a copy of the user's file in dir with lines added, and returns the setting that names it.
func (b *builder) extend(f fileSetting, dir string, lines []byte) gitconfig.Setting {
	b.plan.Files[dir+f.name] = slices.Concat(b.plan.Files[f.path()], []byte("\n"), lines)
	return f.at(dir + f.name)
}

// checkoutOf returns the innermost writable checkout that holds path. The workspace always
// counts as one, because git init may yet be run there.
func (b *builder) checkoutOf(path string) (string, bool) {
	for dir := filepath.Dir(path); dir != "/" && fspath.WithinAny(dir, b.Writable); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(gitdir.Own(dir).Dir); err == nil || dir == b.Project.Root {
			return dir, true
		}
	}
	return "", false
}
