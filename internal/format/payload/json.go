package payload

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxMembers bounds an object that postern looks into.
const maxMembers = 64

var errNotJSON = errors.New("its body is not JSON in UTF-8")

// An object is one level of a JSON object.
type object map[string]json.RawMessage

// eachMessage calls read for the one object in text, or for each of a batch.
func eachMessage(text []byte, read func(object) error) (batch bool, err error) {
	if !utf8.Valid(text) || !json.Valid(text) {
		return false, errNotJSON
	}
	text = bytes.TrimSpace(text)
	messages := []json.RawMessage{text}
	if batch = text[0] == '['; batch {
		d := json.NewDecoder(bytes.NewReader(text))
		_, _ = d.Token() // the text is valid
		for messages = nil; d.More() && len(messages) <= maxOperations; {
			messages = append(messages, nil)
			if d.Decode(&messages[len(messages)-1]) != nil {
				return true, errNotJSON
			}
		}
		if len(messages) == 0 || len(messages) > maxOperations {
			return true, fmt.Errorf("a batch must have 1 to %d messages", maxOperations)
		}
	}
	for _, message := range messages {
		o, err := readObject(message)
		if err == nil {
			err = read(o)
		}
		if err != nil {
			return batch, err
		}
	}
	return batch, nil
}

// readObject takes valid JSON. It refuses keys that some decoder would take for one another.
func readObject(text json.RawMessage) (object, error) {
	d := json.NewDecoder(bytes.NewReader(text))
	if opening, _ := d.Token(); opening != json.Delim('{') {
		return nil, errors.New("its JSON has something else where an object belongs")
	}
	o := object{}
	for d.More() {
		token, err := d.Token()
		key, _ := token.(string)
		var value json.RawMessage
		switch {
		case err != nil || d.Decode(&value) != nil:
			return nil, errNotJSON
		case !isWord(key, "_-./$") || len(key) > maxName || len(o) == maxMembers:
			return nil, errors.New("its JSON has odd keys, or too many")
		}
		for other := range o {
			if loosely(other) == loosely(key) {
				return nil, errors.New("its JSON has one key twice")
			}
		}
		o[key] = value
	}
	return o, nil
}

// loosely normalizes a key as the most lenient JSON decoders do.
func loosely(key string) string {
	return strings.ToLower(strings.ReplaceAll(strings.ReplaceAll(key, "_", ""), "-", ""))
}

// hasOnly reports whether each key is one of those.
func (o object) hasOnly(keys ...string) bool {
	for key := range o {
		if !slices.Contains(keys, key) {
			return false
		}
	}
	return true
}

// text returns "" unless the key has a string.
func (o object) text(key string) (s string) {
	_ = json.Unmarshal(o[key], &s)
	return s
}
