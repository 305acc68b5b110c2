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
	// markLength is the length of a mark, which is a Tag followed by random characters.
	markLength = 24
	// minFiller is the least number of random characters after the mark, so that each refresh gives a new placeholder.
	minFiller = 6
	// minHidden is how much of a token must stay hidden for its prefix or claims to be copied into the placeholder.
	minHidden = 20
)

// usualClaims are the JWT claims that a placeholder keeps: who logged in and for how long. Any other claim may hold a
// secret.
var usualClaims = []string{"iss", "sub", "aud", "azp", "exp", "iat", "nbf", "nonce", "name", "email", "email_verified", "scope", "scp"}

// prefix matches vendors' prefixes such as "sk-ant-oat01-", "ya29.", "gho_" and "1//", and rarely matches random text.
var prefix = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(\d//|([a-z]{2,7}\d{0,2}[-_.]){1,3})`) })

// A Tag is a string that occurs in every placeholder from one token endpoint, so that they can be recognised without
// reading the store.
type Tag string

// TagFor returns the tag of a token endpoint, which is the same in every run.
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

// Keep adds a token to l, and returns its placeholder. The placeholders of the token that it replaces keep working. If
// the token is a JWT, the placeholder has its usual claims and those named in claims.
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

// split returns the start of a token's placeholder, which imitates the token, and the length of the random rest.
func split(token string, claims []string) (shown string, hidden int) {
	// If the signature is missing or short, the claims themselves are the secret and must not be shown.
	if parts := strings.Split(token, "."); len(parts) == 3 && len(parts[2]) >= minHidden {
		header, isHeader := filtered(parts[0], []string{"alg", "typ", "kid"})
		if payload, ok := filtered(parts[1], slices.Concat(usualClaims, claims)); ok && isHeader {
			// The length is rounded up to a multiple of four, which is valid base64 whatever the last character is.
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
