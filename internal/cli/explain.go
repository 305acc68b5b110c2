package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/agent/hook"
	"github.com/postern/postern/internal/agent/toolgate"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

// An explanation is what explain --json prints. Its fields are named as in the log.
type explanation struct {
	Decision    audit.Decision `json:"decision"`
	Client      string         `json:"client,omitempty"`
	Host        string         `json:"host"`
	Port        uint16         `json:"port"`
	Method      string         `json:"method,omitempty"`
	Path        string         `json:"path,omitempty"`
	WebSocket   bool           `json:"websocket,omitempty"`
	Reason      audit.Reason   `json:"reason"`
	Message     string         `json:"message,omitempty"`
	Rule        string         `json:"rule,omitempty"`
	Layer       string         `json:"layer,omitempty"`
	Source      string         `json:"source,omitempty"`
	Inspect     bool           `json:"inspect"`
	Credential  string         `json:"credential,omitempty"`
	Credentials []string       `json:"credentials,omitempty"` // if a placeholder must choose
	Fix         string         `json:"fix,omitempty"`

	logins []*policy.Credential
}

func explainCommand() *cobra.Command {
	var file, client, line, path string
	var refs, operations, headers []string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "explain [flags] [METHOD] URL|HOST:PORT | --command LINE | --path PATH",
		Short: "Show whether the policy allows a request, a command or a file, and why",
		Long: `Show what the policy would decide about a request, a connection, a shell command or a change
to a file, and which rule decides it. Nothing is sent, looked up or run.

The exit status is 0 for allow or monitor, 1 for deny or ask, and 2 for an error.`,
		Example: "  postern explain POST https://api.example.com/v1/items\n  postern explain db.example.com:5432\n" +
			"  postern explain --command 'git status && git push'\n  postern explain --path .git/hooks/pre-commit",
		Args: func(cmd *cobra.Command, args []string) error {
			switch isLine, isPath := cmd.Flags().Changed("command"), cmd.Flags().Changed("path"); {
			case isLine && isPath:
				return usageError(cmd, errors.New("give --command or --path, not both"))
			case isPath && path == "":
				return usageError(cmd, errors.New("--path is empty"))
			case (isLine || isPath) && client != "":
				return usageError(cmd, errors.New("a gateway decides only on requests and connections, so --client goes with a URL or HOST:PORT"))
			case isLine || isPath:
				return takes(0, 0)(cmd, args)
			}
			return takes(1, 2)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			q, err := policy.ParseRequest(strings.Join(args, " "))
			if err != nil && len(args) > 0 {
				return err
			}
			if content, err := policy.DescribeContent(refs, operations); err != nil {
				return err
			} else if content != nil && q.Method == "" {
				return usageError(cmd, errors.New("--ref and --operation say what is in a request's body; give a method and a URL too"))
			} else if content != nil {
				q.Content = content
			}
			for _, header := range headers {
				name, value, ok := strings.Cut(header, ":")
				if !ok || q.Header == nil {
					return usageError(cmd, errors.New("--header takes 'NAME: VALUE', and goes with a URL"))
				}
				q.Header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
			}
			p, pol, err := policyToExplain(cmd, file, client)
			if err != nil {
				return err
			}
			w, gate := cmd.OutOrStdout(), toolgate.Gate{Policy: pol, Project: p}
			if len(args) > 0 {
				e, x := explainTarget(pol, client, q)
				return printVerdict(w, asJSON, x, e.Blocked() || e.Decision == audit.Ask, x.lines(&e))
			}
			var x gateExplanation
			if path == "" {
				x = explainEvent(gate.Command(line))
				x.Command = line
			} else if x, err = explainPath(gate, path); err != nil {
				return err
			}
			return printVerdict(w, asJSON, x, x.Decision == audit.Deny || x.Decision == audit.Ask, x.lines())
		},
	}
	cmd.Flags().StringVar(&file, "policy", "", policyFlagHelp)
	cmd.Flags().StringVar(&client, "client", "", "decide as a gateway would for the client block with this `NAME`")
	cmd.Flags().StringVar(&line, "command", "", "check the shell command `LINE` against the policy's commands block")
	cmd.Flags().StringVar(&path, "path", "", "say whether `PATH` may be read and changed")
	cmd.Flags().StringArrayVar(&refs, "ref", nil, "treat the request as a git push to `REF`; :REF is a push that deletes it")
	cmd.Flags().StringArrayVar(&operations, "operation", nil, "treat the request's body as holding `OPERATION`: query, mutation or 'tools/call NAME'")
	cmd.Flags().StringArrayVarP(&headers, "header", "H", nil, "give the request a header, as in `'NAME: VALUE'`")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

// policyToExplain returns the policy of a gateway's client, or with no client the top level's.
func policyToExplain(cmd *cobra.Command, file, client string) (*project.Project, *policy.Policy, error) {
	if err := notEmpty(cmd, "client"); err != nil {
		return nil, nil, usageError(cmd, err)
	}
	p, err := project.Find()
	if err != nil {
		return nil, nil, err
	}
	pol, flags, err := loadAsUsed(p, project.Flags{Policy: file, Serving: client != ""})
	if err != nil {
		return nil, nil, err
	}
	noteTrust(cmd.ErrOrStderr(), p, pol, flags)
	var names []string
	for _, c := range pol.Clients() {
		if c.Name == client {
			return p, c.Policy, nil
		}
		names = append(names, c.Name)
	}
	switch {
	case client != "" && names == nil:
		return nil, nil, errors.New("the policy has no client block; name the gateway's file with --policy")
	case client != "":
		return nil, nil, fmt.Errorf("the policy has no client %q; it has %s", client, strings.Join(names, ", "))
	case flags.Serving:
		fmt.Fprintf(cmd.ErrOrStderr(), "postern: note: only the top-level rules count here; for a client's too, add --client with one of: %s\n", strings.Join(names, ", "))
	}
	return p, pol, nil
}

func explainTarget(pol *policy.Policy, client string, q policy.Request) (audit.Event, explanation) {
	d := pol.Diagnose(q)
	e := explain.Decided(audit.Event{Client: client, Host: q.Target.Host.String(), Port: q.Target.Port, Method: q.Method, Path: q.Path, WebSocket: q.WebSocket}, d)
	x := explanation{
		Client: client, Decision: e.Decision, Host: e.Host, Port: e.Port, Method: e.Method, Path: e.Path, WebSocket: e.WebSocket, Reason: e.Reason,
		Message: e.Message, Rule: e.Rule, Layer: e.Layer, Source: e.Source, Inspect: e.Inspect, logins: d.Logins,
	}
	for _, c := range slices.Concat(d.Credentials, d.Logins) {
		x.Credentials = append(x.Credentials, c.Name)
	}
	if len(x.Credentials) == 1 {
		x.Credential, x.Credentials = x.Credentials[0], nil
	}
	if e.Blocked() || e.Reason != audit.ByRule {
		x.Fix = explain.Fix(&e)
	}
	if d.Unread != 0 {
		x.Fix = "it depends on the body; say what is in it with --ref or --operation"
	}
	return e, x
}

// lines returns the decision, followed by the reasons for it. Some lines may be empty.
func (x explanation) lines(e *audit.Event) []string {
	lines := []string{fmt.Sprintf("%s %s", x.Decision, explain.Subject(e))}
	switch {
	case e.Blocked():
		return append(lines, explain.Why(e), x.Fix)
	case e.Reason != audit.ByRule:
		lines = append(lines, fmt.Sprintf("%s, and the mode is %s", x.Message, x.Decision), x.Fix)
	case x.Decision == audit.Allow:
		lines = append(lines, citeRule(x.Rule, x.Source, x.Layer), x.Message, x.Fix)
	default:
		lines = append(lines, citeRule(x.Rule, x.Source, x.Layer), x.Fix)
	}
	if x.Inspect {
		lines = append(lines, "inspected: each request is decided by itself")
	}
	for _, c := range x.logins {
		lines = append(lines, fmt.Sprintf("credential %q logs in to %s as %s, for %s", c.Name, c.Database.Protocol, c.Database.User,
			cmp.Or(strings.Join(c.Database.Databases, ", "), "any database")))
	}
	if x.Credential != "" && x.logins == nil {
		lines = append(lines, fmt.Sprintf("credential %q is added", x.Credential))
	}
	if x.Credentials != nil {
		lines = append(lines, "a placeholder must choose among the credentials "+strings.Join(x.Credentials, ", "))
	}
	return lines
}

func citeRule(rule, source, layer string) string {
	return fmt.Sprintf("by %s at %s (%s layer)", rule, source, layer)
}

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

// printVerdict prints an explanation as JSON, or else its lines. If isRefused is set, it makes the exit status 1.
func printVerdict(w io.Writer, asJSON bool, x any, isRefused bool, lines []string) (err error) {
	if asJSON {
		err = json.NewEncoder(w).Encode(x)
	} else {
		err = printLines(w, "  ", slices.DeleteFunc(lines, func(line string) bool { return line == "" }))
	}
	if err == nil && isRefused {
		return exit{status: 1}
	}
	return err
}

func (x gateExplanation) lines() []string {
	subject := x.Command + x.Path
	if x.Access == "read" {
		subject = "writing " + x.Path + ", which can be read"
	}
	rule := ""
	if x.Source != "" {
		rule = citeRule(x.Rule, x.Source, x.Layer)
	}
	return []string{fmt.Sprintf("%s %.300s", x.Decision, subject), x.Message, rule, x.Fix}
}
