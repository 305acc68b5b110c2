package pkgregistry

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// aptConfig makes apt work with no root: its lists and downloads go to the
// private home. It is read first, as APT_CONFIG, and again as the main file,
// after the machine's own settings, whose proxy and hooks can't work inside.
const aptConfig = `Dir::Etc::main "` + sharedDir + `/apt.conf";
Dir::Etc::sourcelist "/dev/null";
Dir::Etc::sourceparts "` + sharedDir + `/sources";
Dir::Etc::netrc "/dev/null";
Dir::Etc::netrcparts "/dev/null";
Dir::State "%[1]s";
Dir::State::lists ".cache/apt/lists/";
Dir::State::extended_states ".cache/apt/extended_states";
Dir::State::status "` + dpkgStatus + `";
Dir::Cache "%[1]s";
Dir::Cache::archives ".cache/apt/archives/";
Dir::Cache::pkgcache ".cache/apt/pkgcache.bin";
Dir::Cache::srcpkgcache ".cache/apt/srcpkgcache.bin";
APT::Sandbox::User "root";
Debug::NoLocking "true";
#clear Acquire::http::Proxy;
#clear Acquire::https::Proxy;
#clear Acquire::http::Proxy-Auto-Detect;
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
`

// dpkgStatus lists what is installed, so that only what is missing is downloaded.
const dpkgStatus = "/var/lib/dpkg/status"

func writeApt(m *machine) error {
	places, err := askApt(m)
	if err != nil {
		return err
	}
	if strings.ContainsAny(m.Home+m.StateDir, "\"\n") {
		return errors.New("apt's settings can't name a home or state directory with a quote in its path")
	}
	files := map[string]string{"apt.conf": fmt.Sprintf(aptConfig, m.Home+"/")}
	parts := slices.DeleteFunc(filesIn(places["parts"]), func(path string) bool {
		return filepath.Ext(path) != ".list" && filepath.Ext(path) != ".sources"
	})
	for i, path := range append([]string{places["list"]}, parts...) {
		text, err := m.read(path)
		if err != nil {
			return err
		}
		if text != withoutLogins(text) {
			m.note(loginNote, m.show(path))
			m.preset.hide = append(m.preset.hide, path)
		}
		// Comments go too: an old line may keep a password.
		text = withoutLogins(withoutComments(text))
		uris, extension := oneLineURIs(text), ".list"
		if filepath.Ext(path) == ".sources" {
			uris, extension = deb822URIs(text), ".sources"
		}
		for _, uri := range uris {
			if err := allowAptSource(m, path, uri); err != nil {
				return err
			}
		}
		if len(uris) > 0 {
			files[fmt.Sprintf("sources/%03d%s", i, extension)] = text
		}
	}
	if len(files) == 1 {
		return fmt.Errorf("apt has no sources in %s or %s", m.show(places["list"]), m.show(places["parts"]))
	}
	dir, err := m.share("apt", files)
	m.preset.read = append(m.preset.read, dpkgStatus)
	m.preset.env["APT_CONFIG"] = filepath.Join(dir, "apt.conf")
	return err
}

// askApt learns where the sources are listed.
func askApt(m *machine) (toolSettings, error) {
	program, err := m.program("apt-config")
	if err != nil {
		return nil, err
	}
	q := query{program: program, files: append(filesIn("/etc/apt/apt.conf.d"), "/etc/apt/apt.conf")}
	if path := m.ownPathIn("APT_CONFIG"); path != "" {
		q.env, q.files = []string{"APT_CONFIG=" + path}, append(q.files, path)
	}
	return m.cached(q, func() (toolSettings, error) {
		out, err := m.run(q, "shell", "list", "Dir::Etc::sourcelist/f", "parts", "Dir::Etc::sourceparts/d")
		if err != nil {
			return nil, err
		}
		a := toolSettings{}
		for line := range strings.Lines(string(out)) {
			name, quoted, _ := strings.Cut(strings.TrimSpace(line), "=")
			a[name] = strings.ReplaceAll(strings.Trim(quoted, "'"), `'\''`, "'")
			if !filepath.IsAbs(a[name]) {
				return nil, m.unreadable(q)
			}
		}
		return a, nil
	})
}

func allowAptSource(m *machine, file, uri string) error {
	uris := []string{uri}
	if path, ok := strings.CutPrefix(uri, "mirror+file:"); ok {
		text, err := m.read(filepath.Clean(path))
		if err != nil {
			return err
		}
		uris = slices.DeleteFunc(strings.Fields(withoutComments(text)), func(word string) bool { return !isWeb(word) })
	}
	for _, uri := range uris {
		if !isWeb(uri) {
			m.note("%s has a source that is not http or https, for which nothing is allowed.", m.show(file))
			continue
		}
		if before, _, varies := strings.Cut(uri, "$(ARCH)"); varies {
			uri = before[:strings.LastIndexByte(before, '/')]
		}
		l, _, err := parseLocation(strings.TrimSuffix(strings.TrimRight(uri, "/"), "/."))
		if err != nil {
			return fmt.Errorf("%s: a source %w", m.show(file), err)
		}
		m.preset.allow(l)
	}
	return nil
}

// withoutComments drops the lines that start with #, and so keeps a deb822 paragraph whole.
func withoutComments(text string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			b.WriteString(line)
		}
	}
	return b.String()
}

// oneLineURIs reads lines of the form "deb [OPTIONS] URI SUITE COMPONENT…".
func oneLineURIs(text string) []string {
	var uris []string
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) < 2 || fields[0] != "deb" && fields[0] != "deb-src" {
			continue
		}
		if fields = fields[1:]; fields[0][0] == '[' {
			_, rest, _ := strings.Cut(line, "]")
			fields = strings.Fields(rest)
		}
		if len(fields) > 0 {
			uris = append(uris, strings.Trim(fields[0], `"`))
		}
	}
	return uris
}

// deb822URIs reads paragraphs of "Field: value" lines, and skips those that are not enabled.
func deb822URIs(text string) []string {
	var uris []string
	fields, name := map[string]string{}, ""
	for line := range strings.Lines(text + "\n\n") {
		switch {
		case line == "\n":
			no := []string{"no", "false", "without", "off", "disable", "0"}
			if !slices.Contains(no, strings.ToLower(strings.TrimSpace(fields["enabled"]))) {
				uris = append(uris, strings.Fields(fields["uris"])...)
			}
			clear(fields)
		case line[0] == ' ' || line[0] == '\t':
			fields[name] += line
		default:
			key, value, _ := strings.Cut(line, ":")
			name = strings.ToLower(strings.TrimSpace(key))
			fields[name] = value
		}
	}
	return uris
}
