package shell

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// evaluation finds the places where bash evaluates a value as code. For example, in arithmetic a variable
// that holds a[$(command)] runs the command.
func (w *walker) evaluation(node syntax.Node) {
	switch n := node.(type) {
	case *syntax.ArithmExp:
		w.arithmetic(n.X)
	case *syntax.ArithmCmd:
		w.arithmetic(n.X)
	case *syntax.LetClause:
		w.arithmetic(n.Exprs...)
	case *syntax.CStyleLoop:
		w.arithmetic(n.Init, n.Cond, n.Post)
	case *syntax.Assign:
		if n.Name != nil && (n.Array != nil || n.Index != nil) {
			w.arrays[n.Name.Value] = true
		}
		w.arithmetic(n.Index)
	case *syntax.ArrayElem:
		w.arithmetic(n.Index)
	case *syntax.ParamExp:
		w.parameter(n)
	case *syntax.BinaryTest:
		if slices.Contains([]syntax.BinTestOperator{syntax.TsEql, syntax.TsNeq, syntax.TsLeq, syntax.TsGeq, syntax.TsLss, syntax.TsGtr}, n.Op) {
			x, _ := n.X.(*syntax.Word)
			y, _ := n.Y.(*syntax.Word)
			w.arithmetic(x, y)
		} else if n.Op == syntax.TsReMatch {
			w.unparsed(n.Y)
		}
	case *syntax.UnaryTest:
		if name, _ := n.X.(*syntax.Word); (n.Op == syntax.TsVarSet || n.Op == syntax.TsRefVar) && (name == nil || !plain(name.Lit(), "_")) {
			w.unknown("%.100s evaluates a name", excerpt(w.source, n))
		}
	case *syntax.ExtGlob:
		w.unparsed(n.Pattern)
	}
}

func (w *walker) arithmetic(expressions ...syntax.ArithmExpr) {
	for len(expressions) > 0 {
		last := expressions[len(expressions)-1]
		expressions = expressions[:len(expressions)-1]
		switch e := last.(type) {
		case *syntax.BinaryArithm:
			expressions = append(expressions, e.X, e.Y)
		case *syntax.UnaryArithm:
			expressions = append(expressions, e.X)
		case *syntax.ParenArithm:
			expressions = append(expressions, e.X)
		case *syntax.Word:
			if e != nil && !isNumber(e.Parts) {
				w.unknown("its arithmetic evaluates %.100s, which can run commands", excerpt(w.source, e))
			}
		}
	}
}

func isNumber(parts []syntax.WordPart) bool {
	if len(parts) != 1 {
		return false
	}
	switch p := parts[0].(type) {
	case *syntax.Lit:
		digits := strings.TrimPrefix(p.Value, "-")
		return p.Value == "@" || p.Value == "*" || plain(digits, "#") && digits[0] >= '0' && digits[0] <= '9'
	case *syntax.DblQuoted:
		return isNumber(p.Parts)
	case *syntax.ParamExp:
		return p.Length || p.Short && p.Param != nil && slices.Contains([]string{"?", "#", "$"}, p.Param.Value)
	}
	return false
}

func (w *walker) parameter(p *syntax.ParamExp) {
	w.arithmetic(p.Index)
	if p.Index != nil && p.Param != nil {
		w.arrays[p.Param.Value] = true
	}
	if p.Slice != nil {
		w.arithmetic(p.Slice.Offset, p.Slice.Length)
	}
	if p.Excl || p.Param == nil || p.Exp != nil && p.Exp.Op == syntax.OtherParamOps && p.Exp.Word != nil && p.Exp.Word.Lit() == "P" {
		w.unknown("%.100s evaluates a variable's value", excerpt(w.source, p))
		return
	}
	if p.Exp != nil && (p.Exp.Op == syntax.AssignUnset || p.Exp.Op == syntax.AssignUnsetOrNull) {
		w.assigned(p.Param.Value)
	}
	var words []*syntax.Word
	if p.Exp != nil {
		words = append(words, p.Exp.Word)
	}
	if p.Repl != nil {
		words = append(words, p.Repl.Orig, p.Repl.With)
	}
	for _, word := range words {
		if word == nil {
			continue
		}
		w.unparsed(word)
		for _, part := range word.Parts {
			// Whether these quotes count depends on the operator, and on the quotes around it.
			if q, ok := part.(*syntax.SglQuoted); ok && (q.Dollar || strings.ContainsAny(q.Value, "$`}\"")) {
				w.unknown("the quotes in %.100s may not hold", excerpt(w.source, p))
			}
		}
	}
}

// unparsed looks for substitutions in text that the parser takes as literal and bash does not.
func (w *walker) unparsed(node syntax.Node) {
	switch n := node.(type) {
	case *syntax.Word:
		for _, part := range n.Parts {
			w.unparsed(part)
		}
	case *syntax.Lit:
		for _, start := range []string{"$(", "${", "$[", "`", "<(", ">("} {
			if strings.Contains(n.Value, start) {
				w.unknown("%.100s may hold a command", n.Value)
			}
		}
	}
}
