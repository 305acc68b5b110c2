// Package placeholder makes the fake keys that a sandbox gets instead of real ones. Each is random, and has
// the format that the client expects.
package placeholder

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math"
	seeded "math/rand/v2"
	"strconv"
	"strings"
)

const (
	// minBits keeps a placeholder from turning up by chance.
	minBits   = 64
	maxLength = 4096
	// safe characters need no escape in a URL, in JSON or in a shell.
	safe = "-_.:~/" + alnum

	digits = "0123456789"
	upper  = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	lower  = "abcdefghijklmnopqrstuvwxyz"
	alnum  = upper + lower + digits
)

var alphabets = map[string]string{
	"alnum": alnum, "lower": lower + digits, "upper": upper + digits, "hex": digits + "abcdef", "digits": digits,
}

// A Shape is the parsed format of a placeholder. Each element generates one part of it.
type Shape []func(source io.Reader) string

// Parse reads text such as "ghp_{alnum:36}". Text with no braces is a prefix,
// and the empty text is postern's own shape.
func Parse(text string) (Shape, error) {
	if text = cmp.Or(text, "postern-placeholder-{lower:26}"); !strings.ContainsAny(text, "{}") {
		text += "{alnum:32}"
	}
	var s Shape
	bits := 0.0
	for text != "" {
		literal, rest, opened := strings.Cut(text, "{")
		field, after, closed := strings.Cut(rest, "}")
		if opened != closed || strings.Trim(literal, safe) != "" {
			return nil, errors.New(`a placeholder has letters, digits, -_.:~/ and fields in braces, as in "sk-{alnum:48}"`)
		}
		s, text = append(s, func(io.Reader) string { return literal }), after
		if opened {
			part, partBits, err := parseField(field)
			if err != nil {
				return nil, err
			}
			s, bits = append(s, part), bits+partBits
		}
	}
	if bits < minBits {
		return nil, errors.New("this placeholder has too little that is random; add a field such as {hex:16}")
	}
	return s, nil
}

func parseField(field string) (part func(source io.Reader) string, bits float64, err error) {
	switch field {
	case "uuid":
		return func(source io.Reader) string {
			h := random(source, alphabets["hex"], 30)
			return h[:8] + "-" + h[8:12] + "-4" + h[12:15] + "-a" + h[15:18] + "-" + h[18:]
		}, 120, nil
	case "jwt":
		return jwt, 250, nil
	}
	name, count, _ := strings.Cut(field, ":")
	n, err := strconv.Atoi(count)
	alphabet := alphabets[name]
	if err != nil || n < 1 || n > maxLength || alphabet == "" {
		return nil, 0, fmt.Errorf("{%.20s} is not a field; those are {alnum:N}, {lower:N}, {upper:N}, {hex:N}, {digits:N}, {uuid} and {jwt}", field)
	}
	return func(source io.Reader) string { return random(source, alphabet, n) }, float64(n) * math.Log2(float64(len(alphabet))), nil
}

// New returns a new placeholder.
func (s Shape) New() string { return s.from(rand.Reader) }

// Derive returns the same placeholder for the same key and label, and reveals nothing about the key. With a
// nil key it acts as New.
func (s Shape) Derive(key []byte, label string) string {
	if key == nil {
		return s.New()
	}
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(label))
	return s.from(seeded.NewChaCha8([32]byte(mac.Sum(nil))))
}

func (s Shape) from(source io.Reader) string {
	var b strings.Builder
	for _, part := range s {
		b.WriteString(part(source))
	}
	return b.String()
}

// jwt returns a token with fixed claims, and a signature that is only random.
func jwt(source io.Reader) string {
	const header, claims = `{"alg":"HS256","typ":"JWT"}`, `{"sub":"postern","exp":4102444800}`
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(header)) + "." + encode([]byte(claims)) + "." + random(source, alnum, 42) + "A"
}

func random(source io.Reader, alphabet string, n int) string {
	b := make([]byte, n)
	_, _ = source.Read(b) // neither source fails
	for i := range b {
		b[i] = alphabet[int(b[i])%len(alphabet)] // a slight bias does no harm: it is no secret
	}
	return string(b)
}
