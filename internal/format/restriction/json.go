package restriction

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/postern/postern/internal/format/redact"
)

// jsonFormat is JSON with comments. Its keys are JSON pointers. One that ends in
// "/-" stands for each item of a list, to which the agent may add its own.
type jsonFormat struct{}

func (jsonFormat) extract(text string, keys []string) (settings []Setting) {
	root, err := hujson.Parse([]byte(text))
	if err != nil {
		return nil
	}
	for _, key := range keys {
		key, only, _ := strings.Cut(key, "=")
		for _, value := range valuesAt(&root, key) {
			if only == "" || value == only {
				settings = append(settings, Setting{Key: key, Text: withoutPasswords(value)})
			}
		}
	}
	return settings
}

// withoutPasswords puts a wildcard for each password in a rule such as "Bash(curl -u me:PASSWORD *)". The rule then matches more.
func withoutPasswords(value string) string {
	var rule string
	if json.Unmarshal([]byte(value), &rule) != nil || !strings.HasSuffix(rule, ")") {
		return value
	}
	tool, pattern, _ := strings.Cut(strings.TrimSuffix(rule, ")"), "(")
	masked := strings.Join(redact.Command(strings.Split(pattern, " ")), " ")
	if masked == pattern {
		return value
	}
	text, _ := json.Marshal(tool + "(" + strings.ReplaceAll(masked, redact.Mark, "*") + ")")
	return string(text)
}

// valuesAt returns the value at key, or the items of its list, as compact JSON.
func valuesAt(root *hujson.Value, key string) (values []string) {
	pointer, each := strings.CutSuffix(key, "/-")
	found := root.Find(pointer)
	if found == nil {
		return nil
	}
	value := found.Clone()
	if value.Minimize(); !each {
		return []string{value.String()}
	}
	if list, ok := value.Value.(*hujson.Array); ok {
		for _, item := range list.Elements {
			values = append(values, item.String())
		}
	}
	return values
}

// merge overwrites anything that conflicts with a setting, so that a broken file can't switch a restriction
// off.
func (jsonFormat) merge(text string, earlier, now []Setting) string {
	root, err := hujson.Parse([]byte(text))
	if err != nil || root.Value.Kind() != '{' {
		root = hujson.Value{Value: &hujson.Object{}}
	}
	patch := func(op, pointer, value string) {
		// The callers have made sure that the pointer's parent exists.
		_ = root.Patch(fmt.Appendf(nil, `[{"op": %q, "path": %q, "value": %s}]`, op, pointer, value))
	}
	for _, s := range earlier {
		if i := slices.Index(valuesAt(&root, s.Key), s.Text); i >= 0 && !slices.Contains(now, s) {
			patch("remove", strings.Replace(s.Key, "/-", "/"+strconv.Itoa(i), 1), "null")
		}
	}
	for _, s := range now {
		if slices.Contains(valuesAt(&root, s.Key), s.Text) {
			continue
		}
		names := strings.Split(s.Key, "/")
		for i := 2; i < len(names); i++ {
			parent, empty := strings.Join(names[:i], "/"), "{}"
			if names[i] == "-" {
				empty = "[]"
			}
			if found := root.Find(parent); found == nil || found.Value.Kind() != hujson.Kind(empty[0]) {
				patch("add", parent, empty)
			}
		}
		patch("add", s.Key, s.Text)
	}
	return root.String()
}
