package diff

import (
	"errors"
	"io/fs"
	"path"
	"path/filepath"

	"github.com/postern/postern/internal/format/gitconfig"
	"github.com/postern/postern/internal/format/gitdir"
	"github.com/postern/postern/internal/format/gitignore"
	"github.com/postern/postern/internal/workspace/changeset"
)

// A reason is why git ignores some files. Files with the same reason are summed up together.
type reason struct {
	dir  string // the ignored directory, or empty for files that the rule names one by one
	rule gitignore.Rule
	// byRun says that the host has no such rule: the run wrote it.
	byRun bool
}

// An ignorer decides which changes git ignores. The run can't use ignore rules to hide a change: a rule that
// only the run has counts only for a directory that the run created, and a file that either side tracks is
// never ignored.
type ignorer struct {
	set       *changeset.Set
	global    gitignore.Rules
	committed map[string]bool
	dirs      map[string]*directory
}

// A directory holds the ignore rules that apply to the files in one directory.
type directory struct {
	host, run gitignore.Rules
	ignored   *reason
	// tracked has paths from the workspace's root. It is nil if git's index can't be read.
	tracked map[string]bool
}

func at(rel string) changeset.Place { return changeset.Place{Path: changeset.Path(rel)} }

func (g *ignorer) reasonFor(c changeset.Change) (reason, bool) {
	rel := string(c.Path)
	isDir := c.New.Type == changeset.Dir && c.Old.Type != changeset.File && c.Old.Type != changeset.Link || c.Old.Type == changeset.Dir && c.New.Type == ""
	d := g.directory(path.Dir(rel))
	if isDir {
		d = g.directory(rel)
	}
	switch {
	case d.tracked == nil || d.tracked[rel] || g.committed[rel]:
		return reason{}, false
	case d.ignored != nil:
		return *d.ignored, true
	}
	rule, byHost := d.host.Match(rel, isDir)
	_, byRun := d.run.Match(rel, isDir)
	return reason{rule: rule}, byHost && byRun && path.Base(rel) != ".gitignore"
}

func (g *ignorer) directory(rel string) *directory {
	if d, known := g.dirs[rel]; known {
		return d
	}
	var d directory
	if rel != "." {
		parent := g.directory(path.Dir(rel))
		if parent.ignored != nil {
			return parent
		}
		d = *parent
		d.ignored = g.dirReason(rel, func(rules gitignore.Rules) (gitignore.Rule, bool) { return rules.Match(rel, true) }, d)
	}
	if d.ignored == nil {
		if rel == "." || g.exists(path.Join(rel, ".git")) {
			d = g.checkout(rel)
		}
		file := path.Join(rel, ".gitignore")
		g.addRules(&d, at(file), rel)
		// Python's venv and many caches ignore themselves with a .gitignore of their own.
		if rel != "." {
			d.ignored = g.dirReason(rel, func(rules gitignore.Rules) (last gitignore.Rule, ok bool) {
				if len(rules) > 0 {
					last = rules[len(rules)-1]
				}
				return last, last.File == file && last.Text == "*"
			}, d)
		}
	}
	g.dirs[rel] = &d
	return &d
}

// dirReason returns why a directory is ignored, if it is.
func (g *ignorer) dirReason(rel string, match func(gitignore.Rules) (gitignore.Rule, bool), d directory) *reason {
	runRule, byRun := match(d.run)
	hostRule, byHost := match(d.host)
	switch {
	case byRun && byHost:
		return &reason{dir: rel, rule: hostRule}
	case byRun && !g.isOnHost(rel):
		return &reason{dir: rel, rule: runRule, byRun: true}
	}
	return nil
}

func (g *ignorer) isOnHost(rel string) bool {
	_, err := g.set.Host(0).Lstat(rel)
	return !errors.Is(err, fs.ErrNotExist)
}

func (g *ignorer) exists(rel string) bool {
	_, changed := g.set.Find(at(rel))
	_, err := g.set.Host(0).Lstat(rel)
	return changed || err == nil
}

func (g *ignorer) addRules(d *directory, file changeset.Place, dir string) {
	before, _ := g.set.ReadHost(file)
	after, _ := g.set.ReadApplied(file)
	d.host, d.run = d.host.With(g.set.Show(file), dir, before), d.run.With(g.set.Show(file), dir, after)
}

// checkout returns the rules at the top of a checkout, where neither the rules nor the index from above
// apply.
func (g *ignorer) checkout(rel string) directory {
	d := directory{host: g.global, run: g.global}
	repo, err := gitdir.Claimed(g.set.Abs(at(rel)))
	index, hasIndex := g.set.Locate(filepath.Join(repo.Dir, "index"))
	exclude, hasCommon := g.set.Locate(filepath.Join(repo.Common, "info", "exclude"))
	// Where the run has made .git a pointer, the index is somewhere else.
	if c, _ := g.set.Find(at(path.Join(rel, ".git"))); err != nil || !hasIndex || !hasCommon || c.New.Type == changeset.File || c.New.Type == changeset.Link {
		return d
	}
	g.addRules(&d, exclude, rel)
	config, _ := g.set.Locate(filepath.Join(repo.Common, "config"))
	tracked := map[string]bool{}
	for _, read := range []func(changeset.Place) ([]byte, error){g.set.ReadHost, g.set.ReadApplied} {
		data, err := read(index)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		text, _ := read(config)
		settings, _ := gitconfig.Parse("", text)
		if shared, err := gitdir.ReadIndex(data, gitdir.HashSize(settings), func(name string, _, _ []byte) { tracked[path.Join(rel, name)] = true }); err != nil || shared != "" {
			return d
		}
	}
	d.tracked = tracked
	return d
}
