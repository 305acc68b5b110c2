package hook

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/postern/postern/internal/util/textfile"
)

const (
	indent = "  "
	// maxBrackets bounds how deep the parser can go in a file that a sandbox wrote.
	maxBrackets = 50_000
)

// parse reads settings, which may have comments or be empty. The value is an object.
func parse(settings []byte) (hujson.Value, error) {
	text, err := textfile.Decode(settings)
	if err != nil {
		return hujson.Value{}, err
	}
	if strings.Count(text, "[")+strings.Count(text, "{") > maxBrackets {
		return hujson.Value{}, errors.New("it is too large for settings")
	}
	if textfile.Trim(text) == "" {
		text = "{}\n"
	}
	root, err := hujson.Parse([]byte(text))
	if err != nil {
		return root, fmt.Errorf("it is not JSON: %s", strings.TrimPrefix(err.Error(), "hujson: "))
	} else if root.Value.Kind() != '{' {
		return root, errors.New("it is not a JSON object")
	}
	return root, nil
}

// pack writes the settings with the line ends that they had before.
func pack(root hujson.Value, before []byte) []byte {
	if bytes.Contains(before, []byte("\r\n")) {
		return bytes.ReplaceAll(root.Pack(), []byte("\n"), []byte("\r\n"))
	}
	return root.Pack()
}

func array(v *hujson.Value) *hujson.Array {
	if v == nil {
		return nil
	}
	list, _ := v.Value.(*hujson.Array)
	return list
}

func elements(v *hujson.Value) []hujson.Value {
	if list := array(v); list != nil {
		return list.Elements
	}
	return nil
}

// member returns the value of a key, after setting it to fresh if it is missing or null. If the key appears
// twice, the last one counts.
func member(o *hujson.Object, key string, fresh hujson.ValueTrimmed, depth int) hujson.ValueTrimmed {
	for i, m := range slices.Backward(o.Members) {
		if name, _ := m.Name.Value.(hujson.Literal); name.String() == key {
			if m.Value.Value.Kind() == 'n' {
				o.Members[i].Value.Value = fresh
			}
			return o.Members[i].Value.Value
		}
	}
	m := hujson.ObjectMember{Name: hujson.Value{Value: hujson.String(key)}, Value: hujson.Value{BeforeExtra: hujson.Extra(" "), Value: fresh}}
	m.Name.BeforeExtra, o.AfterExtra = spacing(o.AfterExtra, depth)
	o.Members = append(o.Members, m)
	return fresh
}

// spacing returns the white space for before and after a new last item. A comment after the previous item
// stays with that item.
func spacing(end hujson.Extra, depth int) (before, after hujson.Extra) {
	line := "\n" + strings.Repeat(indent, depth-1)
	return slices.Concat(bytes.TrimRight(end, " \t\r\n"), []byte(line+indent)), hujson.Extra(line)
}

func sameJSON(a, b hujson.Value) bool {
	a, b = a.Clone(), b.Clone()
	a.Minimize()
	b.Minimize()
	return bytes.Equal(a.Pack(), b.Pack())
}
