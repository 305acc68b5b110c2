package draft

import (
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"pgregory.net/rapid"
)

func TestQuoteReadsBackAsItself(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.SampledFrom([]rune("$%{}\"\\\n\r\t\x1b~#an é\u202e😀"))).Draw(t, "text")
		expr, problems := hclsyntax.ParseExpression([]byte(Quote(text)), "", hcl.InitialPos)
		if problems.HasErrors() {
			t.Fatal(problems)
		}
		if value, problems := expr.Value(nil); problems.HasErrors() || value.AsString() != text {
			t.Fatalf("%s reads as %#v: %v", Quote(text), value, problems)
		}
	})
}
