package ui

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"io/fs"
	"strings"
)

//go:embed page
var page embed.FS

// A document is the whole page as one HTML document, so that its scripts and styles need no unauthenticated
// routes.
type document struct {
	html   string
	policy string // its Content-Security-Policy
}

func newDocument() document {
	// The scripts share one scope. main runs once all of them have been read.
	style, script := joined("page/style/*.css"), joined("page/script/*.js")+"main();\n"
	return document{
		html: strings.NewReplacer("<style></style>", "<style>"+style+"</style>", "></script>", ">"+script+"</script>").
			Replace(joined("page/index.html")),
		// With trusted-types 'none', the browser itself refuses to turn a string into HTML.
		policy: fmt.Sprintf("default-src 'none'; script-src %s; style-src %s; connect-src 'self'; img-src data:; "+
			"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
			hashSource(script), hashSource(style)),
	}
}

// joined returns the embedded files that match, in the order of their names.
func joined(pattern string) string {
	var all strings.Builder
	names, _ := fs.Glob(page, pattern)
	for _, name := range names {
		data, _ := page.ReadFile(name)
		all.Write(data)
	}
	// A browser normalizes line ends before it hashes a script, and a checkout may have CRLF.
	return strings.ReplaceAll(all.String(), "\r\n", "\n")
}

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

func (s document) with(key string) string {
	return strings.Replace(s.html, `data-key=""`, `data-key="`+key+`"`, 1)
}
