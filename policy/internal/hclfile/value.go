package hclfile

import (
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/postern/postern/internal/util/textfile"
)

// A Value is the right-hand side of a key, or one item of a list. If it is absent or has the wrong type, its
// methods return the zero value.
type Value struct {
	Key  string
	Line int

	file *File
	expr hclsyntax.Expression
}

// An Item is a piece of text and the line that it is on.
type Item struct {
	Text string
	Line int
}

// Present reports whether the key was written.
func (v Value) Present() bool { return v.expr != nil }

// Fail records a mistake on the value's line.
func (v Value) Fail(message string) { v.file.Fail(v.Line, message) }

func (v Value) part(e hclsyntax.Expression) Value {
	return Value{Line: e.Range().Start.Line, file: v.file, Key: v.Key, expr: e}
}

func (v Value) literal() (cty.Value, bool) {
	l, ok := v.expr.(*hclsyntax.LiteralValueExpr)
	if !ok || l.Val.IsNull() {
		return cty.NilVal, false
	}
	return l.Val, true
}

// verbatim returns quoted text with its spaces.
func (v Value) verbatim() (string, bool) {
	t, ok := v.expr.(*hclsyntax.TemplateExpr)
	if !ok {
		if v.Present() {
			v.Fail(v.Key + ` takes text in double quotes (")`)
		}
		return "", false
	}
	// The token screen has left nothing in a template but literal text.
	val, diags := t.Value(nil)
	if diags.HasErrors() {
		v.Fail(diags[0].Detail)
		return "", false
	}
	return val.AsString(), true
}

// Text returns a string value without the spaces around it. An empty string is a mistake.
func (v Value) Text() string {
	s, ok := v.verbatim()
	if s = textfile.Trim(s); ok && s == "" {
		v.Fail(v.Key + " has an empty value")
	}
	return s
}

// Choice returns text that must be one of choices.
func (v Value) Choice(choices ...string) string {
	s := v.Text()
	if s != "" && !slices.Contains(choices, s) {
		v.Fail(fmt.Sprintf("%s can't be %q; %s", v.Key, s, Suggest(s, choices)))
		return ""
	}
	return s
}

// Bool returns true or false.
func (v Value) Bool() bool {
	if l, ok := v.literal(); ok && l.Type() == cty.Bool {
		return l.True()
	}
	if v.Present() {
		v.Fail(v.Key + " takes true or false, without quotes")
	}
	return false
}

// IsEmptyList reports whether the value is [].
func (v Value) IsEmptyList() bool {
	list, ok := v.expr.(*hclsyntax.TupleConsExpr)
	return ok && len(list.Exprs) == 0
}

// IsEmptyObject reports whether the value is {}.
func (v Value) IsEmptyObject() bool {
	object, ok := v.expr.(*hclsyntax.ObjectConsExpr)
	return ok && len(object.Items) == 0
}

// Elements returns the items of a list, which may be of any type. Any other value counts as a list of one.
func (v Value) Elements() []Value {
	list, ok := v.expr.(*hclsyntax.TupleConsExpr)
	if !ok {
		return []Value{v}
	}
	out := make([]Value, len(list.Exprs))
	for i, e := range list.Exprs {
		out[i] = v.part(e)
	}
	return out
}

// List returns a list of strings. A single string counts as a list of one. A leading "!" is a mistake,
// because the entry would look like an exception without being one.
func (v Value) List() []Item {
	return slices.DeleteFunc(v.RawList(), func(item Item) bool {
		negated := strings.HasPrefix(item.Text, "!")
		if negated {
			v.file.Fail(item.Line, v.Key+` takes no exceptions with "!"; list only what is meant, or use a rule's except or a deny`)
		}
		return negated
	})
}

// Texts is List without the lines. It records complaint for each entry that is not valid.
func (v Value) Texts(valid func(string) bool, complaint string) []string {
	var texts []string
	for _, item := range v.List() {
		if !valid(item.Text) {
			v.file.Fail(item.Line, complaint)
		}
		texts = append(texts, item.Text)
	}
	return texts
}

// RawList is List for a caller that gives a leading "!" its own meaning.
func (v Value) RawList() []Item { return v.items(Value.Text) }

// Scalars is List for texts and numbers, each spelled as text.
func (v Value) Scalars() []Item { return v.items(Value.Scalar) }

func (v Value) items(text func(Value) string) []Item {
	var items []Item
	for _, e := range v.Elements() {
		if s := text(e); s != "" {
			items = append(items, Item{s, e.Line})
		}
	}
	return items
}

// A Pair is one entry of an object.
type Pair struct {
	Key string
	Item
}

// Pairs returns the entries of an object whose values are texts, numbers or
// booleans, each spelled as text.
func (v Value) Pairs() []Pair {
	var pairs []Pair
	for _, m := range v.Members() {
		pairs = append(pairs, Pair{m.Name, Item{m.Scalar(), m.Line}})
	}
	return pairs
}

// A Member is one entry of an object, with a value of any type.
type Member struct {
	Name string
	Value
}

// Members returns the entries of an object.
func (v Value) Members() []Member {
	object, ok := v.expr.(*hclsyntax.ObjectConsExpr)
	if !ok {
		if v.Present() {
			v.Fail(v.Key + ` takes an object: { NAME = "value" }`)
		}
		return nil
	}
	var members []Member
	for _, item := range object.Items {
		name := v.part(item.KeyExpr)
		key := hcl.ExprAsKeyword(item.KeyExpr)
		if wrapper, ok := item.KeyExpr.(*hclsyntax.ObjectConsKeyExpr); ok && key == "" {
			key = v.part(wrapper.Wrapped).Text()
		}
		if slices.ContainsFunc(members, func(m Member) bool { return m.Name == key }) {
			name.Fail(fmt.Sprintf("%s gives %q twice; keep one", v.Key, key))
		}
		members = append(members, Member{key, v.part(item.ValueExpr)})
	}
	return members
}

// Scalar returns a text, a number or a boolean, spelled as text.
func (v Value) Scalar() string {
	if l, ok := v.literal(); ok && l.Type() == cty.Bool {
		return fmt.Sprint(l.True())
	} else if ok {
		// As written, so that 1.10 and 007 keep their zeros.
		return string(v.expr.Range().SliceBytes(v.file.src))
	}
	s, _ := v.verbatim()
	return s
}

// A Call is a value of the form name("a", "b") or name(["a", "b"]).
type Call struct {
	Name   string
	Args   []string
	Listed bool // Listed is true if the arguments were written as a list.
}

// Call returns the value as a call, if it is one.
func (v Value) Call() (Call, bool) {
	raw, ok := v.expr.(*hclsyntax.FunctionCallExpr)
	if !ok {
		return Call{}, false
	}
	call := Call{Name: raw.Name}
	for _, arg := range raw.Args {
		if _, ok := arg.(*hclsyntax.TupleConsExpr); ok {
			call.Listed = true
		}
		for _, e := range v.part(arg).Elements() {
			s, _ := e.verbatim()
			call.Args = append(call.Args, s)
		}
	}
	return call, true
}

// Item returns a string value together with its line.
func (v Value) Item() Item { return Item{Text: v.Text(), Line: v.Line} }

// Number returns a number as it is written, or "" if the value is none.
func (v Value) Number() string {
	if l, ok := v.literal(); !ok || l.Type() != cty.Number {
		return ""
	}
	return v.Scalar()
}

// Whole returns the value as a whole number, if it is one.
func (v Value) Whole() (int64, bool) {
	l, ok := v.literal()
	if !ok || l.Type() != cty.Number {
		return 0, false
	}
	n, accuracy := l.AsBigFloat().Int64()
	return n, accuracy == big.Exact
}
