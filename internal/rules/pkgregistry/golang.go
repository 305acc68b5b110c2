package pkgregistry

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
)

// goSettings say where modules come from, and which of them are private.
var goSettings = []string{"GOPROXY", "GOSUMDB", "GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOINSECURE"}

func writeGo(m *machine) error {
	settings, err := askGo(m)
	if err != nil {
		return err
	}
	for _, name := range goSettings {
		if settings[name+" login"] != "" {
			m.note(loginNote, name)
		}
		if settings[name] != "" {
			m.preset.env[name] = settings[name]
		}
	}
	// The settings are clean by now, so a URL in them parses.
	for _, entry := range strings.FieldsFunc(settings["GOPROXY"], func(r rune) bool { return r == ',' || r == '|' }) {
		if l, _, err := parseLocation(entry); err == nil {
			m.preset.allow(l)
		} else if entry == "direct" {
			m.note("GOPROXY's \"direct\" reaches only hosts that other rules allow, such as those of the github preset.")
		} else if entry != "off" {
			m.note("GOPROXY names a directory, which is visible inside only if the policy's read has it.")
		}
	}
	// go asks a proxy for the checksum database first, and then the database itself.
	if fields := strings.Fields(settings["GOSUMDB"]); len(fields) > 0 && fields[0] != "off" && settings["GOPROXY"] != "off" {
		name, _, _ := strings.Cut(fields[0], "+")
		address := "https://" + name
		if len(fields) > 1 {
			address = fields[1]
		}
		if l, _, err := parseLocation(address); err == nil {
			m.preset.add(l, scope{}, "/latest", "/lookup/**", "/tile/**")
		} else if isWeb(address) {
			return fmt.Errorf("GOSUMDB %w", err)
		}
	}
	return nil
}

func askGo(m *machine) (toolSettings, error) {
	program, err := m.program("go")
	if err != nil {
		return nil, err
	}
	file := "off"
	q := query{program: program, files: []string{filepath.Join(prefixOf(program), "go.env")}}
	if m.variable("GOENV") != "off" {
		config := cmp.Or(m.ownPathIn("XDG_CONFIG_HOME"), filepath.Join(m.Home, ".config"))
		file = cmp.Or(m.ownPathIn("GOENV"), filepath.Join(config, "go", "env"))
		q.files = append(q.files, file)
	}
	// The last two keep go from fetching another toolchain, and from starting its telemetry's uploader.
	q.env = []string{"GOENV=" + file, "GOWORK=off", "GOTOOLCHAIN=local", "GO_TELEMETRY_CHILD=2"}
	given := toolSettings{}
	for _, name := range goSettings {
		if err := given.addGoSetting(name, m.variable(name)); err != nil {
			return nil, err
		}
		if given[name+" login"] != "" {
			m.note(loginNote, name)
		}
		q.env = append(q.env, name+"="+given[name])
	}
	return m.cached(q, func() (toolSettings, error) {
		out, err := m.run(q, append([]string{"env", "-json"}, goSettings...)...)
		if err != nil {
			return nil, err
		}
		var raw map[string]string
		if json.Unmarshal(out, &raw) != nil {
			return nil, m.unreadable(q)
		}
		a := toolSettings{}
		for _, name := range goSettings {
			if err := a.addGoSetting(name, raw[name]); err != nil {
				return nil, err
			}
		}
		return a, nil
	})
}

// addGoSetting adds a setting without its passwords, and a mark if it had any.
func (a toolSettings) addGoSetting(name, value string) error {
	var err error
	clean := func(address string) string {
		if strings.HasPrefix(address, "file:") {
			return address
		}
		l, hadLogin, problem := parseLocation(address)
		if err = cmp.Or(err, problem); hadLogin {
			a[name+" login"] = "dropped"
		}
		return l.String()
	}
	switch fields := strings.Fields(value); {
	case name == "GOPROXY":
		value = mapProxies(value, clean)
	case name == "GOSUMDB" && len(fields) > 1:
		value = fields[0] + " " + clean(fields[1])
	}
	if err != nil {
		return fmt.Errorf("a URL in %s %w", name, err)
	}
	a[name] = value
	return nil
}

// mapProxies rewrites the URLs in a GOPROXY list. As in go, the list ends at "direct" or "off".
func mapProxies(list string, rewrite func(string) string) string {
	var b strings.Builder
	for list != "" {
		entry, separator := list, ""
		if i := strings.IndexAny(list, ",|"); i >= 0 {
			entry, separator = list[:i], list[i:i+1]
		}
		list = list[len(entry)+len(separator):]
		switch entry = strings.TrimSpace(entry); {
		case entry == "":
			continue
		case entry == "direct" || entry == "off":
			return b.String() + entry
		case strings.ContainsAny(entry, ".:/") && !strings.Contains(entry, ":/"):
			entry = "https://" + entry
		}
		b.WriteString(rewrite(entry) + separator)
	}
	return strings.TrimRight(b.String(), ",|")
}
