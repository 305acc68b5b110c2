// Package bundle writes and opens signed bundles: a policy with its lists and
// presets, in one file. docs/fleet/bundles.md describes the format.
package bundle

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/postern/postern/internal/util/syntax"
)

const (
	// MaxSize bounds a bundle's file. Nothing in it is compressed, so it bounds the contents too.
	MaxSize = 32 << 20
	// PolicyFile is where a bundle's policy begins.
	PolicyFile = "policy.hcl"
	// PresetDir holds a bundle's presets, each as NAME.hcl.
	PresetDir = "presets"

	formatVersion = 1
	maxFiles      = 1000
	maxName       = 64
	maxPath       = 255
	never         = "never"
)

// A Bundle is the part of the file that is signed.
type Bundle struct {
	Name    string
	Serial  uint64            // Serial is at least 1.
	Expires time.Time         // Expires is zero if the bundle never expires.
	Files   map[string][]byte // Files is keyed by clean relative path.
}

// Read returns one of the files. The caller must not change it.
func (b *Bundle) Read(path string) ([]byte, error) {
	data, ok := b.Files[path]
	if !ok {
		return nil, fs.ErrNotExist
	}
	return data, nil
}

// Paths returns the files' paths in order.
func (b *Bundle) Paths() []string { return slices.Sorted(maps.Keys(b.Files)) }

// Expiry returns Expires in RFC 3339 form, or "never".
func (b *Bundle) Expiry() string {
	if b.Expires.IsZero() {
		return never
	}
	return b.Expires.UTC().Format(time.RFC3339)
}

// Digest is a SHA-256, in hex, over all that is signed. It is the same whichever key signs.
func (b *Bundle) Digest() string {
	sum := sha256.New()
	sum.Write(b.header())
	for _, path := range b.Paths() {
		sum.Write(b.Files[path])
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// CheckName returns an error unless name is safe both as a file name and in a rule's label.
func CheckName(name string) error {
	if name == "" || len(name) > maxName || !syntax.Alphanumeric(name, "-_.") || name[0] == '.' || name[0] == '-' {
		return fmt.Errorf(`%.100q can't name a bundle: use up to %d letters, digits, "-", "_" and ".", and start with a letter or a digit`, name, maxName)
	}
	return nil
}

func checkPath(path string) error {
	if !fs.ValidPath(path) || path == "." || len(path) > maxPath || strings.ContainsFunc(path, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return fmt.Errorf("%.100q can't be a path in a bundle", path)
	}
	return nil
}

func (b *Bundle) check() error {
	switch _, hasPolicy := b.Files[PolicyFile]; {
	case b.Serial == 0:
		return errors.New("a serial is at least 1")
	case !hasPolicy:
		return errors.New("it has no " + PolicyFile)
	case len(b.Files) > maxFiles:
		return fmt.Errorf("a bundle can hold at most %d files", maxFiles)
	}
	for path := range b.Files {
		if err := checkPath(path); err != nil {
			return err
		}
	}
	return CheckName(b.Name)
}

func (b *Bundle) header() []byte {
	text := fmt.Appendf(nil, "postern-bundle %d\nname %s\nserial %d\nexpires %s\n", formatVersion, b.Name, b.Serial, b.Expiry())
	for _, path := range b.Paths() {
		text = fmt.Appendf(text, "file %d %s\n", len(b.Files[path]), path)
	}
	return append(text, '\n')
}

func (b *Bundle) encode() []byte {
	data := b.header()
	for _, path := range b.Paths() {
		data = append(data, b.Files[path]...)
	}
	return data
}

// decode accepts only what encode writes, so that no bundle has two encodings. The files share data's memory.
func decode(data []byte) (*Bundle, error) {
	malformed := errors.New("its signature is good, but what is signed is not a bundle")
	first, _, _ := bytes.Cut(data, []byte("\n"))
	if version, ok := bytes.CutPrefix(first, []byte("postern-bundle ")); !ok {
		return nil, malformed
	} else if string(version) != strconv.Itoa(formatVersion) {
		return nil, fmt.Errorf("it has format %.20q, and this postern reads only %d; a later format needs a newer postern", version, formatVersion)
	}
	header, rest, _ := bytes.Cut(data, []byte("\n\n"))
	b := &Bundle{Files: map[string][]byte{}}
	for line := range strings.SplitSeq(string(header), "\n") {
		// A value that fails to parse is caught below, when the header is encoded again and compared.
		switch key, value, _ := strings.Cut(line, " "); key {
		case "name":
			b.Name = value
		case "serial":
			b.Serial, _ = strconv.ParseUint(value, 10, 64)
		case "expires":
			b.Expires, _ = time.Parse(time.RFC3339, value)
		case "file":
			digits, path, _ := strings.Cut(value, " ")
			size, err := strconv.Atoi(digits)
			if err != nil || size < 0 || size > len(rest) || len(b.Files) > maxFiles {
				return nil, malformed
			}
			b.Files[path], rest = rest[:size:size], rest[size:]
		}
	}
	if len(rest) > 0 || !bytes.HasPrefix(data, b.header()) {
		return nil, malformed
	}
	if err := b.check(); err != nil {
		return nil, err
	}
	return b, nil
}
