package importer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
)

// An object holds the keys of a JSON object that have not been read yet.
type object struct {
	prefix string
	keys   map[string]json.RawMessage
}

type srt struct {
	*Result
	Options
	err error
}

// SandboxRuntime reads the settings of Anthropic's sandbox-runtime, or the sandbox and permissions in Claude Code's.
func SandboxRuntime(text string, o Options) (*Result, error) {
	s, top := &srt{Result: &Result{}, Options: o}, object{}
	err := json.Unmarshal([]byte(text), &top.keys)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d is not JSON: %w", strings.Count(text[:syntax.Offset], "\n")+1, err)
	} else if err != nil {
		return nil, errors.New("the settings must be a JSON object")
	}
	isClaudes := top.keys["sandbox"] != nil || top.keys["permissions"] != nil
	var outer, permissions object
	if isClaudes {
		outer, permissions = top, s.object(top, "permissions")
	}
	if top.keys["sandbox"] != nil {
		top = s.object(outer, "sandbox")
		delete(top.keys, "enabled")
	} else {
		outer = object{}
	}
	network, files := s.object(top, "network"), s.object(top, "filesystem")
	s.readNetwork(network)
	readable := s.readPaths(files, "allowRead", "read", s.grant)
	if writable := s.readPaths(files, "allowWrite", "write", s.grant); writable != nil && !isClaudes {
		s.limitWriting(files.prefix+"allowWrite", writable)
	}
	s.omitReopened(files.prefix+"allowRead", readable, s.readPaths(files, "denyRead", "hide", s.pattern))
	s.readPaths(files, "denyWrite", "protect", s.pattern)
	s.readPaths(network, "allowUnixSockets", "sockets", s.grant)
	s.note("only the workspace, the system and what read names can be read now")
	s.readPermissions(permissions)
	s.omitRest(outer, permissions, network, files, top)
	return s.Result, s.err
}

func take[T any](s *srt, o object, key, wanted string) (v T) {
	if raw, ok := o.keys[key]; ok && json.Unmarshal(raw, &v) != nil {
		s.err = errors.Join(s.err, fmt.Errorf("%s%s must be %s", o.prefix, key, wanted))
	}
	delete(o.keys, key)
	return v
}

func (s *srt) object(o object, key string) object {
	return object{o.prefix + key + ".", take[map[string]json.RawMessage](s, o, key, "an object")}
}

func (s *srt) hosts(o object, key string) (hosts []host) {
	for _, text := range take[[]string](s, o, key, "a list of strings") {
		if text = textfile.Trim(text); text == "" || strings.HasPrefix(text, ".") {
			s.omit(o.prefix+key, text, "it matches nothing in sandbox-runtime")
		} else {
			hosts = append(hosts, host{text, o.prefix + key})
		}
	}
	return hosts
}

func (s *srt) readNetwork(o object) {
	allowed := s.hosts(o, "allowedDomains")
	if s.add(rule{kind: allow, label: s.Name, hosts: allowed}); allowed != nil {
		s.note(portNote)
		s.note("a name that resolves to a private address now needs its rule's addresses")
	}
	reasons := take[map[string]string](s, o, "deniedDomainReasons", "an object of strings")
	byReason := map[string][]host{}
	for _, h := range slices.Concat(s.hosts(o, "deniedDomains"), s.hosts(o, "deniedResolvedAddresses")) {
		reason := textfile.Trim(reasons[h.text])
		byReason[reason] = append(byReason[reason], h)
	}
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		s.add(rule{kind: deny, label: s.Name, reason: reason, hosts: byReason[reason]})
	}
}

// A translator converts a path to a policy's value, or returns why it can't. It returns neither if the policy
// needs no value for the path.
type translator func(path string) (value, why string)

// readPaths returns the paths as they were written.
func (s *srt) readPaths(o object, from, to string, translate translator) []string {
	paths := take[[]string](s, o, from, "a list of strings")
	for _, path := range paths {
		if why := s.addPath(to, translate, path); why != "" {
			s.omit(o.prefix+from, path, why)
		}
	}
	return paths
}

// addPath adds to a list in the filesystem block. It returns why it can't, or "".
func (s *srt) addPath(key string, translate translator, path string) string {
	value, why := translate(strings.TrimSuffix(textfile.Trim(path), "/**"))
	if value == "" {
		return why
	}
	if found := validate(s.Options, fmt.Sprintf("filesystem { %s = %s }", key, draft.Quote(value)), ""); found != nil {
		return found[0].Message
	}
	s.filesystem = withValue(s.filesystem, key, value)
	return ""
}

// limitWriting keeps the workspace read-only where sandbox-runtime would, which lets only allowWrite be written.
func (s *srt) limitWriting(where string, writable []string) {
	var parts []string
	for _, path := range writable {
		switch place := s.absolute(strings.TrimSuffix(textfile.Trim(path), "/**")); {
		case fspath.Within(s.Workspace, place):
			return
		case fspath.Within(place, s.Workspace):
			parts = append(parts, path)
		}
	}
	s.readOnly = parts == nil
	for _, path := range parts {
		s.omit(where, path, "the whole workspace is writable; add the rest of it to protect")
	}
}

// omitReopened names the parts of the workspace that allowRead took out of a denyRead.
func (s *srt) omitReopened(where string, allowed, denied []string) {
	for _, path := range allowed {
		place := s.absolute(path)
		if fspath.Within(place, s.Workspace) && slices.ContainsFunc(denied, func(d string) bool {
			dir := s.absolute(strings.TrimSuffix(d, "/**"))
			return fspath.Within(place, dir) && !fspath.Within(s.Workspace, dir)
		}) {
			s.omit(where, path, "it lies in a directory that is hidden as a whole")
		}
	}
}

func (s *srt) absolute(path string) string {
	if rest, ok := strings.CutPrefix(path, "~"); ok {
		return filepath.Join(s.Home, rest)
	} else if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(s.Workspace, path)
}

func (s *srt) grant(path string) (value, why string) {
	switch place := s.absolute(path); {
	case fspath.Within(s.Home, place) && (filepath.IsAbs(path) || strings.HasPrefix(path, "~")) && place != "/tmp":
		return "", "it holds the home directory; name the directories that are needed"
	case place == "/tmp":
		return "", "the sandbox has a /tmp of its own"
	case filepath.IsLocal(path) && !strings.HasPrefix(path, "~"), path == "":
		return "", "" // it is in the workspace
	}
	return path, ""
}

// pattern anchors a relative path, which in gitignore's syntax would match at any depth.
func (s *srt) pattern(path string) (value, why string) {
	switch {
	case fspath.Within(s.Workspace, s.absolute(path)):
		return "", `it holds the workspace; what lies beside that is out of view anyway, and workspace = "read" stops all writing`
	case filepath.IsLocal(path) && !strings.HasPrefix(path, "~") && !strings.HasPrefix(path, "**/"):
		return "/" + filepath.Clean(path), ""
	}
	return path, ""
}

func (s *srt) omitRest(objects ...object) {
	hints := map[string]string{
		"allowLocalBinding":   "a server inside may bind any port; --expose publishes it",
		"allowAllUnixSockets": "name each socket in the filesystem block's sockets",
		"allow":               "it only spares a prompt; write an allow rule for each host that is needed",
		"parentProxy":         "write an upstream block",
		"tlsTerminate":        "TLS is ended where a rule needs it, or says inspect = true",
		"credentials":         "write a credential block for each, and add its files to hide",
		"excludedCommands":    "no command runs outside the sandbox",
	}
	for _, o := range objects {
		for _, key := range slices.Sorted(maps.Keys(o.keys)) {
			value := string(o.keys[key])
			// A permission that is switched off needs no equivalent in a policy.
			if slices.Contains([]string{"null", "[]", "{}"}, value) || value == "false" && (strings.HasPrefix(key, "allow") || strings.HasPrefix(key, "enableWeaker")) {
				continue
			}
			// Only a list's entries are quoted, since an object such as env can hold keys.
			var entries []string
			if json.Unmarshal(o.keys[key], &entries) != nil {
				entries = []string{""}
			}
			for _, entry := range entries {
				s.omit(textfile.Printable(o.prefix+key), entry, cmp.Or(hints[key], "postern has no such setting"))
			}
		}
	}
}
