// Package secretkey finds a secret among a tool's settings, by the KEY of a file() or env() source.
//
//	NAME                  the last NAME=value line, as in .env or .npmrc
//	/install/token        a JSON pointer into a file of JSON or YAML, or into one whose name ends in .toml
//	/users/name=me/token  likewise, where a step into a list picks the first item with that setting
//	https://host/simple   the password in that URL where the text has it, or else that host's in a .netrc
//
// Any of these, or nothing, may be followed by #password, which takes the second half of USER:PASSWORD, or
// by #base64, which decodes the value.
package secretkey

import (
	"encoding/base64"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/format/settingsfile"
	"github.com/postern/postern/internal/util/textfile"
)

// These are the endings of a key.
const (
	Password = "#password"
	Base64   = "#base64"
)

// Find returns the secret that key names in text, or "". name is the file's, or "" for a variable.
func Find(name, text, key string) string {
	if inner, ok := strings.CutSuffix(key, Password); ok {
		_, password, _ := strings.Cut(Find(name, text, inner), ":")
		return password
	} else if inner, ok := strings.CutSuffix(key, Base64); ok {
		decoded, _ := base64.StdEncoding.DecodeString(textfile.Trim(Find(name, text, inner)))
		return string(decoded)
	}
	switch {
	case key == "":
		return text
	case isURL(key):
		login, found := LoginInURL(text, key)
		if !found {
			login, _ = LoginInNetrc(text, key)
		}
		return login.Secret()
	case isPointer(key):
		return atPointer(name, text, key)
	}
	return valueOf(key, text)
}

// NamesLine reports whether key is of the first form, with no ending.
func NamesLine(key string) bool {
	return !isURL(key) && !isPointer(key) && !strings.HasSuffix(key, Password) && !strings.HasSuffix(key, Base64)
}

func isURL(key string) bool {
	return strings.HasPrefix(key, "https://") || strings.HasPrefix(key, "http://")
}

// isPointer tells a pointer from npm's keys, which start with two slashes.
func isPointer(key string) bool { return strings.HasPrefix(key, "/") && !strings.HasPrefix(key, "//") }

// valueOf returns the value in the last KEY=value line of a file such as .env or .npmrc.
func valueOf(key, text string) string {
	found := ""
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimPrefix(textfile.Trim(line), "export "), "=")
		if textfile.Trim(name) != key {
			continue
		}
		if value = textfile.Trim(value); strings.HasPrefix(value, `"`) || strings.HasPrefix(value, "'") {
			found, _, _ = strings.Cut(value[1:], value[:1])
		} else {
			found, _, _ = strings.Cut(strings.ReplaceAll(value, "\t", " "), " #")
		}
	}
	return found
}

// Parse reads a file of settings in the syntax that its name calls for.
func Parse(name, text string) (*settingsfile.Value, error) {
	if ending := filepath.Ext(name); ending == ".yml" || ending == ".yaml" {
		return settingsfile.ParseYAML(text)
	}
	file, err := settingsfile.Parse(name, []byte(text))
	if err != nil {
		return nil, err
	}
	return file.Value, nil
}

// Pointer returns the key for a path into such a file.
func Pointer(path ...string) (key string) {
	for _, name := range path {
		key += "/" + strings.ReplaceAll(strings.ReplaceAll(name, "~", "~0"), "/", "~1")
	}
	return key
}

func atPointer(name, text, pointer string) string {
	value, err := Parse(name, text)
	if err != nil {
		value, _ = settingsfile.ParseYAML(text) // A kubeconfig can have any name.
	}
	for step := range strings.SplitSeq(pointer[1:], "/") {
		step = strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")
		i, err := strconv.Atoi(step)
		if key, wanted, picks := strings.Cut(step, "="); picks {
			i, err = slices.IndexFunc(value.Items(), func(item *settingsfile.Value) bool { return item.Get(key).Text() == wanted }), nil
		}
		if err == nil && i >= 0 && i < len(value.Items()) {
			value = value.Items()[i]
		} else {
			value = value.Get(step)
		}
	}
	return value.Text()
}
