package cli

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/agent/hook"
	"github.com/postern/postern/internal/agent/toolgate"
	"github.com/postern/postern/internal/util/textfile"
)

// A gateExplanation is what explain --json prints for a command or a path.
type gateExplanation struct {
	Decision audit.Decision `json:"decision"`
	Command  string         `json:"command,omitempty"`
	Path     string         `json:"path,omitempty"`
	Access   string         `json:"access,omitempty"` // write, read or none
	Reason   audit.Reason   `json:"reason"`
	Message  string         `json:"message,omitempty"`
	Rule     string         `json:"rule,omitempty"`
	Layer    string         `json:"layer,omitempty"`
	Source   string         `json:"source,omitempty"`
	Fix      string         `json:"fix,omitempty"`
}

func explainEvent(e audit.Event) gateExplanation {
	x := gateExplanation{Decision: e.Decision, Path: e.Path, Reason: e.Reason, Message: e.Message, Rule: e.Rule, Layer: e.Layer, Source: e.Source}
	if e.Decision != audit.Allow {
		x.Fix = toolgate.Fix(&e)
	}
	return x
}

func explainLine(g toolgate.Gate, line string) gateExplanation {
	x := explainEvent(g.Command(line))
	x.Command = line
	return x
}

// explainPath gives the decision on changing a file, and says whether it can be read.
func explainPath(g toolgate.Gate, name string) (gateExplanation, error) {
	paths, err := hook.Resolve(name, g.Project.Dir, g.Project.Home)
	if err != nil {
		return gateExplanation{}, err
	}
	files := g.Files()
	e, access := files.Write(paths[0]), "write"
	if read := files.Read(paths[0]); read.Blocked() {
		e, access = read, "none"
	} else if e.Blocked() {
		access = "read"
	}
	x := explainEvent(e)
	x.Access = access
	return x, nil
}

func (x gateExplanation) report(w io.Writer, asJSON bool) (err error) {
	if asJSON {
		err = json.NewEncoder(w).Encode(x)
	} else {
		x.print(w)
	}
	if err == nil && (x.Decision == audit.Deny || x.Decision == audit.Ask) {
		return exit{status: 1}
	}
	return err
}

func (x gateExplanation) print(w io.Writer) {
	subject := x.Command + x.Path
	if x.Access == "read" {
		subject = "writing " + x.Path + ", which can be read"
	}
	fmt.Fprintf(w, "%s %s\n", x.Decision, textfile.Printable(fmt.Sprintf("%.300s", subject)))
	rule := ""
	if x.Source != "" {
		rule = fmt.Sprintf("by %s at %s (%s layer)", x.Rule, x.Source, x.Layer)
	}
	for _, line := range []string{x.Message, rule, x.Fix} {
		if line != "" {
			fmt.Fprintf(w, "  %s\n", textfile.Printable(line))
		}
	}
}
