package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/rules/preset"
	"github.com/postern/postern/internal/session/control"
	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

// ruleCommand returns the allow command, or the deny command if r.Deny is set.
func ruleCommand(r draft.Rule) *cobra.Command {
	var global, inProject bool
	var duration string
	kind := r.Kind()
	cmd := &cobra.Command{
		Use:   kind + " [flags] HOST|URL",
		Short: strings.ToUpper(kind[:1]) + kind[1:] + " a host in this workspace, even while a sandbox runs",
		Long: `Add a rule to your personal policy for this workspace. That file is kept outside the
workspace, so the rule is not shared with the project. Running sandboxes apply it at once.
A pasted URL stands for its host. postern rules lists your rules, and removes them.`,
		Example: fmt.Sprintf("  postern %[1]s example.com\n  postern %[1]s api.example.com --method GET --path '/v1/**' --for 1h", kind),
		Args:    takes(1, 1),
		PreRunE: outsideOnly,
		RunE: withProject(func(cmd *cobra.Command, p *project.Project, args []string) error {
			path, workspace, where := p.OwnPolicy(), p.Root, "in this workspace"
			switch {
			case global && inProject:
				return usageError(cmd, errors.New("give --global or --project, not both"))
			case global:
				path, workspace, where = p.UserPolicy(), "", "in every workspace"
			case inProject:
				path = p.Policy()
			}
			r, err := r.WithTarget(args[0])
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("for") {
				d, ok := syntax.ParseDuration(duration)
				if !ok {
					return usageError(cmd, fmt.Errorf("--for takes a length of time, as in 30m, 1h or 7d, not %.32q", duration))
				}
				r.Expires = time.Now().Add(d + time.Second - 1).Truncate(time.Second)
				where += ", until " + r.Expires.Format(time.DateTime)
			}
			if err := p.AddRule(path, r); err != nil {
				return err
			}
			done := map[bool]string{false: "allowed", true: "denied"}[r.Deny]
			fmt.Fprintf(cmd.OutOrStdout(), "%s %s %s\n  the rule is in %s\n", done, textfile.Printable(r.Label()), where, p.Show(path))
			if r.Hosts[0] != args[0] && r.Paths == nil {
				fmt.Fprintln(cmd.OutOrStdout(), "  it covers the whole host; --path makes a rule for a part of one")
			}
			applyNow(cmd, p, workspace)
			warnAboutRule(cmd.ErrOrStderr(), p, r)
			return nil
		}),
	}
	cmd.Flags().StringSliceVar(&r.Methods, "method", nil, kind+" only this `METHOD`; may be repeated")
	cmd.Flags().StringArrayVar(&r.Paths, "path", nil, kind+" only this `PATTERN`; may be repeated")
	if !r.Deny {
		cmd.Flags().BoolVar(&r.WebSocket, "websocket", false, "with --method GET, also allow an upgrade to WebSocket")
		cmd.Flags().StringArrayVar(&r.Credentials, "credential", nil, "add the credential `NAME` to these requests; may be repeated")
		cmd.Flags().StringSliceVar(&r.Addresses, "address", nil, "let the host resolve to a private address in `RANGE`; may be repeated")
	}
	cmd.Flags().StringVar(&duration, "for", "", "make the rule expire after `TIME`, such as 30m, 1h or 7d")
	cmd.Flags().BoolVar(&global, "global", false, "add it to your policy for every workspace")
	cmd.Flags().BoolVar(&inProject, "project", false, "add it to the project's postern.hcl, which stays trusted")
	return cmd
}

// applyNow makes the running sandboxes of a workspace reload their policy, and waits for them. An empty
// workspace means all of them.
func applyNow(cmd *cobra.Command, p *project.Project, workspace string) {
	reloads := control.In(p.StateDir).Reload(workspace)
	if done := slices.DeleteFunc(slices.Clone(reloads), func(r control.Reload) bool { return !r.Done }); len(done) > 0 {
		fmt.Fprintf(cmd.OutOrStdout(), "  %s reloaded\n", explain.Count(len(done), "run"))
	}
	for _, reload := range reloads {
		for _, problem := range reload.Problems {
			fmt.Fprintf(cmd.ErrOrStderr(), "postern: warning: run %s: %s\n", reload.Run, problem)
		}
	}
}

// presetsOf returns the presets that the credentials belong to. A run may have them only through --use.
func presetsOf(credentials []string) (names []string) {
	for _, e := range preset.List() {
		if slices.ContainsFunc(credentials, func(c string) bool { return strings.HasPrefix(c, e.Name+"/") }) {
			names = append(names, e.Name)
		}
	}
	return names
}

// warnAboutRule warns if a new allow rule is broader than it looks, or is overruled by another rule.
func warnAboutRule(w io.Writer, p *project.Project, r draft.Rule) {
	if alone, err := r.Alone(); err == nil {
		for _, warning := range alone.Check().Warnings {
			fmt.Fprintf(w, "postern: warning: %s\n", textfile.Printable(warning.Message))
		}
	}
	if r.ReachesKeys() {
		fmt.Fprintf(w, "postern: warning: %s\n", draft.KeysCaution)
	}
	if r.Deny {
		return // nothing overrules a deny, and a planted postern.hcl could take minutes to load
	}
	pol, err := p.Load(project.Flags{Use: presetsOf(r.Credentials)})
	if err != nil {
		fmt.Fprintf(w, "postern: note: run would stop: %v\n", err)
		return
	}
	// AddRule may have put a number after the label.
	isAdded := func(rule *policy.Rule) bool {
		return rule != nil && strings.HasPrefix(rule.ID(), r.Kind()+"."+r.Label())
	}
	for _, c := range pol.Capped() {
		if isAdded(c.Rule) {
			fmt.Fprintf(w, "postern: warning: %s\n", textfile.Printable(c.Message))
			return
		}
	}
	for _, warning := range pol.CredentialWarnings() {
		if slices.ContainsFunc(pol.Rules(), func(rule *policy.Rule) bool {
			return isAdded(rule) && slices.ContainsFunc(r.Credentials, rule.Widens) && rule.Position() == warning.Position
		}) {
			fmt.Fprintf(w, "postern: warning: %s\n", textfile.Printable(warning.Message))
		}
	}
	q, err := policy.ParseRequest(r.Hosts[0])
	if err != nil {
		return
	}
	if q.TLS = q.Target.Port != 80; len(r.Methods) > 0 && len(r.Paths) > 0 {
		q.Method, q.Path, q.WebSocket = strings.ToUpper(r.Methods[0]), r.Paths[0], r.WebSocket
	}
	switch d := pol.Explain(q); {
	case d.Verdict == policy.Deny && d.Reason == policy.ByRule:
		fmt.Fprintf(w, "postern: warning: it stays blocked: %s (%s)\n", textfile.Printable(d.Message), d.Rule.Position())
	case d.Verdict == policy.Deny:
		fmt.Fprintf(w, "postern: warning: it stays blocked: %s\n", textfile.Printable(d.Message))
	case d.Verdict == policy.Ask && d.Reason == policy.ByRule:
		fmt.Fprintf(w, "postern: warning: it is still asked about: %s (%s)\n", textfile.Printable(d.Message), d.Rule.Position())
	case q.Method != "" && d.Credentials == nil && r.Credentials == nil:
		for _, c := range pol.CredentialsAt(q.Target) {
			if c.Keyless {
				continue
			}
			fmt.Fprintf(w, "postern: note: it goes without the secret of %s; to add that, repeat this with --credential %s\n",
				textfile.Printable(c.Rule.ID()), explain.ShellQuote(textfile.Printable(c.Name)))
		}
	}
}
