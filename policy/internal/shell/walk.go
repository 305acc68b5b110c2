package shell

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// maxDepth bounds the tree, in which each && and | is one level.
const maxDepth = 1000

// A walker goes through the syntax of one text.
type walker struct {
	*reader
	scope
	source    string
	depth     int
	functions map[string]bool // functions holds the functions that are certainly defined by now.
}

func (w *walker) statement(s *syntax.Stmt) {
	syntax.Walk(s, w.visit)
	if f, ok := s.Cmd.(*syntax.FuncDecl); ok && f.Name != nil && f.Body != nil && !s.Background && plain(f.Name.Value, "_") {
		// The parser takes a pipeline for the body, where bash defines the function in a subshell.
		if _, piped := f.Body.Cmd.(*syntax.BinaryCmd); !piped && !f.Body.Background {
			w.functions[f.Name.Value] = true
		}
	}
}

func (w *walker) visit(node syntax.Node) bool {
	if node == nil {
		w.depth--
		return true
	}
	if w.depth >= maxDepth {
		w.unknown("it is nested too deeply")
		return false
	}
	w.depth++
	switch n := node.(type) {
	case *syntax.Stmt:
		if call, ok := n.Cmd.(*syntax.CallExpr); ok {
			w.call(call, n.Redirs)
		}
	case *syntax.Redirect:
		w.redirect(n)
	case *syntax.DeclClause:
		w.declaration(n)
	case *syntax.WordIter:
		w.assigned(n.Name.Value)
	case *syntax.CoprocClause:
		w.unknown("it starts a coprocess")
	case *syntax.Comment:
		if strings.HasSuffix(strings.TrimSuffix(n.Text, "\n"), `\`) {
			w.unknown("a comment ends with a backslash")
		}
	default:
		w.evaluation(node)
	}
	return true
}

func (w *walker) word(word *syntax.Word) Word {
	if word == nil {
		return Word{}
	}
	return unquote(word, w.source)
}

func (w *walker) call(call *syntax.CallExpr, redirects []*syntax.Redirect) {
	in := w.scope
	for _, a := range call.Assigns {
		if len(call.Args) == 0 {
			w.assigned(a.Name.Value)
			continue
		}
		value := w.word(a.Value)
		value.Text, value.dynamic = a.Name.Value+"="+value.Text, value.dynamic || a.Append || a.Array != nil
		value.prefix = a.Name.Value + "="
		in = w.with(in, value)
	}
	for _, r := range redirects {
		if r.Op == syntax.WordHdoc {
			in.input = new(w.word(r.Word))
		} else if r.Hdoc != nil {
			in.input = &Word{Text: r.Hdoc.Lit()}
		}
	}
	words := make([]Word, len(call.Args))
	for i, arg := range call.Args {
		words[i] = w.word(arg)
	}
	if len(words) > 0 && !words[0].dynamic && w.functions[words[0].Text] && len(in.settings) == 0 && inspector(words[0].Text) == nil {
		w.add(Command{Words: words, Free: true, function: true})
	} else if len(words) > 0 {
		w.command(words, in)
	}
}

// declaration treats export, local and similar builtins as ordinary commands.
func (w *walker) declaration(d *syntax.DeclClause) {
	words := []Word{{Text: d.Variant.Value}}
	for _, a := range d.Args {
		value := w.word(a.Value)
		if a.Name != nil && a.Naked {
			value = Word{Text: a.Name.Value}
		} else if a.Name != nil {
			value.Text, value.prefix, value.several = a.Name.Value+"="+value.Text, a.Name.Value+"=", false
		}
		words = append(words, value)
	}
	w.command(words, w.scope)
}

func (w *walker) redirect(r *syntax.Redirect) {
	if r.N != nil && strings.HasPrefix(r.N.Value, "{") {
		w.assigned(strings.Trim(r.N.Value, "{}"))
	}
	target := w.word(r.Word)
	descriptor := !target.dynamic && strings.Trim(target.Text, "0123456789-") == "" && !strings.Contains(strings.TrimSuffix(target.Text, "-"), "-")
	switch r.Op {
	case syntax.Hdoc, syntax.DashHdoc:
		w.hereDocument(r, target.Text)
	case syntax.WordHdoc, syntax.DplIn:
	case syntax.RdrIn:
		if target.dynamic && !strings.HasPrefix(target.prefix, "/dev/fd/") || strings.HasPrefix(target.Text, "/dev/tcp/") || strings.HasPrefix(target.Text, "/dev/udp/") {
			w.effect("it reads from %.100s, which may be a connection", target.Text)
		}
	default:
		switch {
		case r.Op == syntax.DplOut && descriptor:
		case r.Op == syntax.DplOut && (target.dynamic || strings.ContainsAny(target.Text, "$`(")):
			w.unknown("bash expands what follows >& twice")
		case target.dynamic || !slices.Contains([]string{"/dev/null", "/dev/stdout", "/dev/stderr"}, target.Text):
			w.effect("it writes to %.100s", target.Text)
		}
	}
}

// hereDocument looks for a body that bash would end sooner than the parser does.
func (w *walker) hereDocument(r *syntax.Redirect, delimiter string) {
	if r.Hdoc == nil {
		return
	}
	body := w.source[min(int(r.Hdoc.Pos().Offset()), len(w.source)):min(int(r.Hdoc.End().Offset()), len(w.source))]
	if r.Word.Lit() == delimiter {
		body = strings.NewReplacer(`\\`, `\\`, "\\\n", "").Replace(body)
	}
	for line := range strings.Lines(strings.TrimSuffix(body, "\n")) {
		if r.Op == syntax.DashHdoc {
			line = strings.TrimLeft(line, "\t")
		}
		if line == delimiter+"\n" || strings.HasPrefix(line, delimiter+")") {
			w.unknown("shells differ on where its here-document ends")
		}
	}
}
