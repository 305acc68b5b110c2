package capture

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/base64"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	// A mark is a tag and then random characters.
	markLength = 24
	// minFiller makes each refresh give a placeholder that differs from the last.
	minFiller = 6
	// minHidden is how much of a token must be left for any of it to be shown.
	minHidden = 20
)

// usualClaims say who logged in and for how long. Any other may hold a secret.
var usualClaims = []string{"iss", "sub", "aud", "azp", "exp", "iat", "nbf", "nonce", "name", "email", "email_verified", "scope", "scp"}

// prefix finds the likes of "sk-ant-oat01-", "ya29.", "gho_" and "1//", and seldom anything in random text.
var prefix = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(\d//|([a-z]{2,7}\d{0,2}[-_.]){1,3})`) })

// A Tag is in every placeholder from one token endpoint, so that they can be
// told from other text without a look in the store.
type Tag string

// TagFor returns the same tag in every run.
func TagFor(tokenURL string) Tag {
	sum := sha256.Sum256([]byte(tokenURL))
	return Tag("pstn" + base32.StdEncoding.EncodeToString(sum[:])[:6])
}

// Mark returns the mark of the placeholder in text, or "".
func (t Tag) Mark(text string) string {
	if i := strings.LastIndex(text, string(t)); i >= 0 && len(text)-i >= markLength {
		return text[i : i+markLength]
	}
	return ""
}

// Keep puts a token in l, and returns its placeholder. Those of the token that
// it replaces stand for it too. claims are kept besides the usual ones.
func (l *Login) Keep(tag Tag, found Found, claims []string) string {
	t := l.Tokens[found.Place]
	if t == nil {
		t = &Token{Field: found.Field, Mark: string(tag) + filler(markLength-len(tag))}
		l.Tokens[found.Place] = t
	}
	if t.Value != found.Value {
		shown, hidden := split(found.Value, claims)
		t.Value, t.Placeholder = found.Value, shown+t.Mark+filler(max(minFiller, hidden-markLength))
	}
	return t.Placeholder
}

// split returns how a token's placeholder begins, and the length of the rest.
func split(token string, claims []string) (shown string, hidden int) {
	// With no signature to speak of, the claims are the secret.
	if parts := strings.Split(token, "."); len(parts) == 3 && len(parts[2]) >= minHidden {
		header, isHeader := filtered(parts[0], []string{"alg", "typ", "kid"})
		if payload, ok := filtered(parts[1], slices.Concat(usualClaims, claims)); ok && isHeader {
			// Whole groups of four are valid base64, whatever their last character.
			return header + "." + payload + ".", (max(len(parts[2]), markLength+minFiller) + 3) &^ 3
		}
	}
	if shown = prefix().FindString(token); len(token)-len(shown) < minHidden {
		shown = ""
	}
	return shown, len(token) - len(shown)
}

// filtered returns a part of a JWT with only the named members.
func filtered(part string, names []string) (string, bool) {
	var members map[string]json.RawMessage
	data, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(part, "="))
	if err != nil || json.Unmarshal(data, &members) != nil {
		return "", false
	}
	maps.DeleteFunc(members, func(name string, _ json.RawMessage) bool { return !slices.Contains(names, name) })
	data, err = json.Marshal(members)
	return base64.RawURLEncoding.EncodeToString(data), err == nil
}

func filler(n int) string {
	var b strings.Builder
	for b.Len() < n {
		b.WriteString(rand.Text())
	}
	return b.String()[:n]
}
