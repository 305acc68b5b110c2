package pkgregistry

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// condaKeys are the settings that say where a channel is.
var condaKeys = []string{"channels", "channel_alias", "default_channels", "custom_channels", "custom_multichannels"}

// condaPlaces name the files and directories where conda and mamba look for settings.
var condaPlaces = []string{"CONDARC", "MAMBARC", "CONDA_ROOT", "CONDA_PREFIX", "MAMBA_ROOT_PREFIX", "XDG_CONFIG_HOME"}

func writeConda(m *machine) error {
	a, err := askConda(m)
	if err != nil {
		return err
	}
	if a["login"] != "" {
		m.note(loginNote, "A channel")
	}
	for address := range strings.FieldsSeq(a["urls"]) {
		l, _, err := parseLocation(address)
		if err != nil {
			return fmt.Errorf("a channel %w", err)
		}
		m.preset.allow(l)
	}
	dir, err := m.share("conda", map[string]string{"condarc": a["condarc"]})
	m.preset.env["CONDARC"] = filepath.Join(dir, "condarc")
	return err
}

func askConda(m *machine) (toolSettings, error) {
	program, err := m.program("conda", "mamba", "micromamba")
	if err != nil {
		return nil, err
	}
	q := query{program: program, env: m.ownPathVariables(condaPlaces...)}
	q.env = slices.DeleteFunc(q.env, func(entry string) bool {
		active, ok := strings.CutPrefix(entry, "CONDA_PREFIX=")
		return ok && m.mayBePlanted(active)
	})
	q.files = condaFiles(m, q)
	given := &channels{}
	for _, prefix := range []string{"CONDA_", "MAMBA_"} {
		for _, name := range []string{"CHANNELS", "CHANNEL_ALIAS", "DEFAULT_CHANNELS"} {
			if value := m.variable(prefix + name); value != "" {
				items := strings.Split(value, ",")
				for i, item := range items {
					items[i] = given.cleanName(strings.TrimSpace(item))
				}
				q.env = append(q.env, prefix+name+"="+strings.Join(items, ","))
			}
		}
	}
	if given.err != nil {
		return nil, given.err
	} else if given.hadLogin {
		m.note(loginNote, "A channel")
	}
	return m.cached(q, func() (toolSettings, error) {
		args := []string{"config", "list", "--json", "--all"}
		if filepath.Base(program) == "conda" {
			args = []string{"config", "--json", "--show"}
		}
		out, err := m.run(q, append(args, condaKeys...)...)
		if err != nil {
			return nil, err
		}
		var raw map[string]any
		if json.Unmarshal(out, &raw) != nil || raw["channel_alias"] == nil {
			return nil, m.unreadable(q)
		}
		return cleanConda(raw)
	})
}

// condaFiles lists the settings files that exist, of the many that conda and mamba look for.
func condaFiles(m *machine, q query) []string {
	dirs := []string{
		"/etc/conda", "/var/lib/conda", prefixOf(q.program),
		filepath.Join(m.Home, ".config/conda"), filepath.Join(m.Home, ".config/mamba"), filepath.Join(m.Home, ".conda"),
		filepath.Join(m.Home, ".local/share/mamba"), filepath.Join(m.Home, "micromamba"),
	}
	files := []string{filepath.Join(m.Home, ".condarc"), filepath.Join(m.Home, ".mambarc")}
	for _, entry := range q.env {
		switch name, path, _ := strings.Cut(entry, "="); name {
		case "CONDARC", "MAMBARC":
			files = append(files, path)
		case "XDG_CONFIG_HOME":
			dirs = append(dirs, filepath.Join(path, "conda"), filepath.Join(path, "mamba"))
		default:
			dirs = append(dirs, path)
		}
	}
	for _, dir := range dirs {
		for _, path := range filesIn(dir) {
			switch strings.TrimPrefix(filepath.Base(path), ".") {
			case "condarc", "mambarc":
				files = append(files, path)
			case "condarc.d", "mambarc.d":
				files = append(files, filesIn(path)...)
			}
		}
	}
	return files
}

// cleanConda returns the settings as a file for inside, and the URLs that they name.
func cleanConda(raw map[string]any) (toolSettings, error) {
	c, settings := &channels{}, map[string]any{}
	// conda reports these two among the user's own, and refuses to be told them.
	multichannels, _ := raw["custom_multichannels"].(map[string]any)
	delete(multichannels, "defaults")
	delete(multichannels, "local")
	// Where it reports a custom channel's URL, a file has the URL above that.
	custom, _ := raw["custom_channels"].(map[string]any)
	for name, value := range custom {
		if parts, ok := value.(map[string]any); ok {
			parts["name"] = ""
		}
		custom[name] = c.clean(value, "/"+name)
	}
	if len(custom) > 0 {
		settings["custom_channels"] = custom
	}
	for _, key := range condaKeys {
		if key != "custom_channels" && raw[key] != nil {
			settings[key] = c.clean(raw[key], "")
		}
	}
	// JSON is YAML.
	condarc, err := json.Marshal(settings)
	slices.Sort(c.urls)
	a := toolSettings{"condarc": string(condarc) + "\n", "urls": strings.Join(c.urls, " ")}
	if c.hadLogin {
		a["login"] = "dropped"
	}
	return a, cmp.Or(c.err, err)
}

// channels collects the URLs in conda's settings while it takes their secrets out.
type channels struct {
	urls     []string
	hadLogin bool
	err      error
}

// clean returns a setting with each channel reduced to a name or a URL with no secret. below is the path
// under each URL that is really used.
func (c *channels) clean(value any, below string) any {
	switch v := value.(type) {
	case string:
		name := c.cleanName(v)
		if isWeb(name) {
			c.urls = append(c.urls, name+below)
		}
		return name
	case []any:
		for i, item := range v {
			v[i] = c.clean(item, below)
		}
	case map[string]any:
		if scheme, isChannel := v["scheme"].(string); isChannel {
			location, _ := v["location"].(string)
			name, _ := v["name"].(string)
			c.hadLogin = c.hadLogin || v["auth"] != nil || v["token"] != nil
			return c.clean(scheme+"://"+location+"/"+name, below)
		}
		for key, item := range v {
			v[key] = c.clean(item, below)
		}
	}
	return value
}

// cleanName drops a password, and a token in the form /t/TOKEN/.
func (c *channels) cleanName(channel string) string {
	clean := withoutLogins(channel)
	if before, rest, found := strings.Cut("/"+clean, "/t/"); found {
		_, after, _ := strings.Cut(rest, "/")
		clean = (before + "/" + after)[1:]
	}
	if c.hadLogin = c.hadLogin || clean != channel; !isWeb(clean) {
		return clean
	}
	l, _, err := parseLocation(clean)
	if err != nil {
		c.err = fmt.Errorf("a channel %w", err)
	}
	return l.String()
}
