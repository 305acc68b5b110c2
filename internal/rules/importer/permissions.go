package importer

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
)

// readPermissions reads Claude Code's deny and ask rules, each of the form Tool(specifier).
func (s *srt) readPermissions(o object) {
	var fetches []host
	for _, verdict := range []string{"deny", "ask"} {
		where := o.prefix + verdict
		for _, entry := range take[[]string](s, o, verdict, "a list of strings") {
			tool, specifier, _ := strings.Cut(textfile.Trim(entry), "(")
			specifier = textfile.Trim(strings.TrimSuffix(specifier, ")"))
			domain, isDomain := strings.CutPrefix(specifier, "domain:")
			why := ""
			switch {
			case tool == "Bash":
				why = s.addCommand(verdict, specifier)
			case verdict == "ask":
				why = "only commands are asked about in the same way"
			case specifier != "" && tool == "Read":
				why = s.addPath("hide", s.permissionPattern, specifier)
			case specifier != "" && (tool == "Edit" || tool == "Write"):
				why = s.addPath("protect", s.permissionPattern, specifier)
			case isDomain && tool == "WebFetch":
				fetches = append(fetches, host{domain, where})
				s.note("a domain that WebFetch may not reach is now denied to every program")
			default:
				why = "a policy has rules for paths, domains and commands, and none for an agent's tools"
			}
			if why != "" {
				s.omit(where, entry, why)
			}
		}
	}
	s.add(rule{kind: deny, label: s.Name, hosts: fetches})
}

// addCommand returns why a Bash rule can't be kept, or "".
func (s *srt) addCommand(verdict, pattern string) string {
	pattern = strings.Join(strings.Fields(pattern), " ")
	if prefix, ok := strings.CutSuffix(pattern, ":*"); ok || pattern == "" {
		pattern = strings.TrimSpace(prefix + " *")
	}
	if found := validate(s.Options, fmt.Sprintf("commands { %s = %s }", verdict, draft.Quote(pattern)), ""); found != nil {
		return found[0].Message
	}
	s.commands = withValue(s.commands, verdict, pattern)
	return ""
}

// permissionPattern translates the path in a Read or Edit rule. There "//" begins
// a path of the machine, and "/" one from the settings file's own project.
func (s *srt) permissionPattern(path string) (value, why string) {
	switch {
	case strings.HasPrefix(path, "//"):
		if path = path[1:]; !strings.Contains(strings.Trim(path, "/"), "/") {
			return "", "a pattern of one name is the workspace's; name the paths below it"
		}
	case strings.HasPrefix(path, "/"):
		dir := filepath.Dir(s.File)
		if filepath.Base(dir) == ".claude" && filepath.Dir(dir) != s.Home {
			dir = filepath.Dir(dir)
		}
		path = filepath.Join(dir, path)
	case filepath.IsLocal(path) && filepath.Clean(path) != "." && !strings.HasPrefix(path, "~"):
		if path = filepath.ToSlash(filepath.Clean(path)); !strings.Contains(path, "/") {
			s.note(`a name with no slash is matched at any depth; begin it with "/" for the workspace's top only`)
		}
		return path, ""
	}
	if rest, ok := fspath.Below(path, s.Workspace); ok && rest != "" {
		return "/" + filepath.ToSlash(rest), ""
	}
	return s.pattern(path)
}

// withValue adds a value to the list of that key, once.
func withValue(lists []setting, key, value string) []setting {
	i := slices.IndexFunc(lists, func(s setting) bool { return s.key == key })
	if i < 0 {
		return append(lists, setting{key, []string{value}})
	}
	if !slices.Contains(lists[i].values, value) {
		lists[i].values = append(lists[i].values, value)
	}
	return lists
}
