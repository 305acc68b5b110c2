package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/agent/toolgate"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/format/payload"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// An explanation is what explain --json prints. Its fields are named as in the log.
type explanation struct {
	Decision    audit.Decision `json:"decision"`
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
}

func explainCommand() *cobra.Command {
	var file, line, path string
	var refs, operations []string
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
			if content, err := payload.Described(refs, operations); err != nil {
				return err
			} else if content != nil && q.Method == "" {
				return usageError(cmd, errors.New("--ref and --operation say what is in a request's body; give a method and a URL too"))
			} else if content != nil {
				q.Content = content
			}
			p, pol, err := loadPolicy(file)
			if err != nil {
				return err
			}
			noteTrust(cmd.ErrOrStderr(), p, pol, file)
			if g := (toolgate.Gate{Policy: pol, Project: p}); path != "" {
				x, err := explainPath(g, path)
				if err != nil {
					return err
				}
				return x.report(cmd.OutOrStdout(), asJSON)
			} else if len(args) == 0 {
				return explainLine(g, line).report(cmd.OutOrStdout(), asJSON)
			}
			e, x := explainTarget(pol, q)
			if asJSON {
				err = json.NewEncoder(cmd.OutOrStdout()).Encode(x)
			} else {
				x.print(cmd.OutOrStdout(), &e)
			}
			if err == nil && (e.Blocked() || e.Decision == audit.Ask) {
				return exit{status: 1}
			}
			return err
		},
	}
	cmd.Flags().StringVar(&file, "policy", "", policyFlagHelp)
	cmd.Flags().StringVar(&line, "command", "", "check the shell command `LINE` against the policy's commands block")
	cmd.Flags().StringVar(&path, "path", "", "say whether `PATH` may be read and changed")
	cmd.Flags().StringArrayVar(&refs, "ref", nil, "treat the request as a git push to `REF`; :REF is a push that deletes it")
	cmd.Flags().StringArrayVar(&operations, "operation", nil, "treat the request's body as holding `OPERATION`: query, mutation or 'tools/call NAME'")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

func explainTarget(pol *policy.Policy, q policy.Request) (audit.Event, explanation) {
	d := pol.Foresee(q)
	e := explain.Decided(audit.Event{Host: q.Target.Host.String(), Port: q.Target.Port, Method: q.Method, Path: q.Path, WebSocket: q.WebSocket}, d)
	x := explanation{
		Decision: e.Decision, Host: e.Host, Port: e.Port, Method: e.Method, Path: e.Path, WebSocket: e.WebSocket, Reason: e.Reason,
		Message: e.Message, Rule: e.Rule, Layer: e.Layer, Source: e.Source, Inspect: e.Inspect,
	}
	for _, c := range d.Credentials {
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

func (x explanation) print(w io.Writer, e *audit.Event) {
	fmt.Fprintf(w, "%s %s\n", x.Decision, explain.Subject(e))
	say := func(line string) {
		if line != "" {
			fmt.Fprintf(w, "  %s\n", textfile.Printable(line))
		}
	}
	if e.Blocked() {
		say(explain.Why(e))
		say(x.Fix)
		return
	}
	if e.Reason == audit.ByRule {
		say(fmt.Sprintf("by %s at %s (%s layer)", x.Rule, x.Source, x.Layer))
		if x.Decision == audit.Allow {
			say(x.Message)
		}
		say(x.Fix)
	} else {
		say(fmt.Sprintf("%s, and the mode is %s", x.Message, x.Decision))
		say(x.Fix)
	}
	if x.Inspect {
		say("inspected: each request is decided by itself")
	}
	if x.Credential != "" {
		say(fmt.Sprintf("credential %q is added", x.Credential))
	}
	if x.Credentials != nil {
		say("a placeholder must choose among the credentials " + strings.Join(x.Credentials, ", "))
	}
}
