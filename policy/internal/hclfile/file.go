// Package hclfile reads the small part of HCL that a policy is written in:
// blocks, literals, lists, objects and calls. Nothing is ever evaluated.
//
// Readers don't return errors. They report to the file and carry on, so that
// one pass finds every mistake.
package hclfile

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/postern/postern/internal/util/textfile"
)

// maxDepth bounds nesting, which the HCL parser recurses on without limit.
const maxDepth = 16

var closers = map[hclsyntax.TokenType]hclsyntax.TokenType{
	hclsyntax.TokenOBrace: hclsyntax.TokenCBrace,
	hclsyntax.TokenOBrack: hclsyntax.TokenCBrack,
	hclsyntax.TokenOParen: hclsyntax.TokenCParen,
}

// A Mistake is something wrong on one line.
type Mistake struct {
	Line    int
	Message string
}

// A File collects the mistakes found while it is read.
type File struct {
	Mistakes []Mistake

	src []byte
}

// Fail records a mistake.
func (f *File) Fail(line int, message string) {
	f.Mistakes = append(f.Mistakes, Mistake{line, message})
}

// Parse returns the top level of a file, or nil after a syntax error.
func (f *File) Parse(text string) *Block {
	if f.src = []byte(text + "\n"); !f.screen(f.src) {
		return nil
	}
	return f.parse()
}

// ParseOwn is Parse for text that the program has written itself. It takes half as long, because it does not
// look for the characters and the nesting that only a person or an attacker would write.
func (f *File) ParseOwn(text string) *Block {
	if strings.Contains(text, "${") || strings.Contains(text, "%{") {
		return f.Parse(text) // Values rely on there being no template.
	}
	f.src = []byte(text + "\n")
	return f.parse()
}

func (f *File) parse() *Block {
	parsed, diags := hclsyntax.ParseConfig(f.src, "", hcl.InitialPos)
	if len(diags) > 0 {
		d, line := diags[0], 1
		if d.Subject != nil {
			line = d.Subject.Start.Line
		}
		// Later syntax errors mostly follow from the first.
		f.Fail(line, strings.ReplaceAll(d.Summary+": "+d.Detail, " at :", " at line "))
		return nil
	}
	body, ok := parsed.Body.(*hclsyntax.Body)
	if !ok {
		f.Fail(1, "this is not HCL")
		return nil
	}
	return &Block{file: f, body: body, Line: 1}
}

// screen reports whether src has only the tokens that a policy may use. It replaces unusual spaces between
// tokens with plain ones.
func (f *File) screen(src []byte) bool {
	tokens, _ := hclsyntax.LexConfig(src, "", hcl.InitialPos)
	var open []hclsyntax.TokenType
	for _, t := range tokens {
		complaint := ""
		switch t.Type {
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen:
			if open = append(open, t.Type); len(open) > maxDepth {
				complaint = fmt.Sprintf("brackets are nested more than %d deep", maxDepth)
			}
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen:
			// The parser keeps recursing after a mismatched bracket, so that would escape the depth limit.
			if len(open) == 0 || closers[open[len(open)-1]] != t.Type {
				complaint = fmt.Sprintf("this %s closes nothing; a bracket before it is missing or still open", t.Bytes)
			} else {
				open = open[:len(open)-1]
			}
		case hclsyntax.TokenIdent, hclsyntax.TokenNumberLit, hclsyntax.TokenEqual, hclsyntax.TokenColon,
			hclsyntax.TokenComma, hclsyntax.TokenNewline, hclsyntax.TokenComment, hclsyntax.TokenEOF,
			hclsyntax.TokenOQuote, hclsyntax.TokenCQuote, hclsyntax.TokenQuotedLit,
			hclsyntax.TokenOHeredoc, hclsyntax.TokenCHeredoc, hclsyntax.TokenStringLit:
		default:
			if t.Type != hclsyntax.TokenQuotedNewline && textfile.Trim(string(t.Bytes)) == "" {
				copy(src[t.Range.Start.Byte:], strings.Repeat(" ", len(t.Bytes)))
				continue
			}
			complaint = describe(t, lineAround(src, t.Range.Start.Byte))
		}
		if complaint != "" {
			f.Fail(t.Range.Start.Line, complaint)
			return false
		}
	}
	return true
}

func describe(t hclsyntax.Token, line string) string {
	if i := strings.IndexAny(line, textfile.CurlyQuotes); i >= 0 {
		r, _ := utf8.DecodeRuneInString(line[i:])
		return fmt.Sprintf(`curly quotes (%c) can't enclose text; use straight ones (")`, r)
	}
	switch t.Type {
	case hclsyntax.TokenQuotedNewline:
		return `the closing " is missing`
	case hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
		return "a policy has no variables or templates; write the value out (~ is the home directory, and $${ a literal ${)"
	case hclsyntax.TokenApostrophe, hclsyntax.TokenBacktick:
		return `text goes in double quotes (")`
	case hclsyntax.TokenSemicolon:
		return "put each setting on a line of its own, with no semicolon"
	default:
		return fmt.Sprintf(`unexpected %q; text goes in double quotes ("), and a policy has no expressions`, t.Bytes)
	}
}

func lineAround(src []byte, offset int) string {
	before, after := string(src[:offset]), string(src[offset:])
	after, _, _ = strings.Cut(after, "\n")
	return before[strings.LastIndexByte(before, '\n')+1:] + after
}
