package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/rules/describe"
	"github.com/postern/postern/internal/rules/replay"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/session"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

// loadPolicy loads the policy for the current directory. If file is not empty, it replaces the project's
// postern.hcl.
func loadPolicy(file string) (*project.Project, *policy.Policy, error) {
	p, err := project.Find()
	if err != nil {
		return nil, nil, err
	}
	pol, err := p.Load(project.Flags{Policy: file})
	return p, pol, err
}

// loadAsUsed loads the policy as postern serve would if it is a gateway's, and otherwise as postern run would.
// It is a gateway's if flags.Serving is set, or if the named file or the project's identifies a client.
// It returns the flags that it used.
func loadAsUsed(p *project.Project, flags project.Flags) (*policy.Policy, project.Flags, error) {
	pol, err := p.Load(flags)
	if err == nil && !flags.Serving && slices.ContainsFunc(pol.Clients(), func(c *policy.Client) bool {
		return c.At.Layer == policy.Project || flags.Policy != "" && c.At.Path == p.Abs(flags.Policy)
	}) {
		flags.Serving = true
		pol, err = p.Load(flags)
	}
	return pol, flags, err
}

func noteTrust(w io.Writer, p *project.Project, pol *policy.Policy, flags project.Flags) {
	command := "run"
	if flags.Serving {
		command = "serve"
	}
	if err := p.WouldStop(pol, flags); err != nil {
		fmt.Fprintf(w, "postern: note: %s would stop: %v\n", command, err)
	}
}

func checkCommand() *cobra.Command {
	var effective, replayRuns, admin bool
	past := pastRuns{fileFlag: "log", allByDefault: true}
	cmd := &cobra.Command{
		Use:   "check [flags] [FILE]",
		Short: "Check the policy for mistakes, and run its tests",
		Long: `Check the policy for mistakes, and run its test blocks. With FILE, check that file in place
of the project's postern.hcl. Nothing is sent over the network.`,
		Example: "  postern check --effective\n  postern check --replay --since 7d new.hcl",
		Args:    takes(0, 1),
		RunE: withProject(func(cmd *cobra.Command, p *project.Project, args []string) error {
			switch {
			case effective && replayRuns:
				return usageError(cmd, errors.New("give --effective or --replay, not both"))
			case !replayRuns && past.chosen():
				return usageError(cmd, errors.New("--run, --since and --log go with --replay"))
			case admin && len(args) == 0:
				return usageError(cmd, errors.New("--admin needs the FILE to check"))
			}
			var flags project.Flags
			if len(args) > 0 {
				flags.Policy = args[0]
			}
			var pol *policy.Policy
			var err error
			if admin {
				pol, err = p.LoadAdminDraft(flags.Policy)
			} else {
				pol, flags, err = loadAsUsed(p, flags)
			}
			if err != nil {
				return err
			}
			switch {
			case effective:
				printEffective(cmd.OutOrStdout(), p, pol)
			case replayRuns:
				r := replay.New(pol)
				runs, err := past.read(cmd, r.Add)
				if err != nil {
					return err
				}
				r.Print(cmd.OutOrStdout(), runs.count)
			case len(pol.Documents()) == 0:
				return errors.New("there is no policy here, so nothing is allowed; to write one: postern init")
			}
			tests, err := check(cmd.ErrOrStderr(), p, pol, flags)
			if err == nil && !effective && !replayRuns {
				fmt.Fprintf(cmd.OutOrStdout(), "ok: %s, %s\n", countRules(pol), explain.Count(tests, "test"))
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&effective, "effective", false, "print every rule and setting in effect, with its file and line")
	cmd.Flags().BoolVar(&replayRuns, "replay", false, "show what the policy would have decided differently in this workspace's past runs")
	cmd.Flags().BoolVar(&admin, "admin", false, "check FILE by itself, as a draft of the admin's policy")
	past.addFlags(cmd)
	return cmd
}

// countRules says how many rules the policy has, its clients' included, and how many clients if it has any.
func countRules(pol *policy.Policy) string {
	rules, clients := len(pol.Rules()), pol.Clients()
	if len(clients) == 0 {
		return explain.Count(rules, "rule")
	}
	for _, c := range clients {
		rules += len(c.Rules())
	}
	return explain.Count(len(clients), "client") + ", " + explain.Count(rules, "rule")
}

// allowForMissingBundles warns of each bundle that an admin's draft was loaded without. Its rules may be what a
// test relies on, so the failures become warnings too.
func allowForMissingBundles(pol *policy.Policy, result *policy.Report) {
	for _, s := range pol.Settings().Subscriptions {
		if s.Bundle != nil || s.At.Layer != policy.Admin {
			continue // A user's block has no bundle only if the admin's takes its place.
		}
		message := fmt.Sprintf("this machine has no usable copy of bundle %q, so the file is checked without its rules and presets", s.Name)
		result.Warnings = append(result.Warnings, policy.Problem{Position: s.At, Message: message})
		for _, f := range result.Failures {
			f.Message += "; the bundle may change that"
			result.Warnings = append(result.Warnings, f)
		}
		result.Tests, result.Failures = result.Tests-len(result.Failures), nil
	}
}

// check prints the warnings, and returns the number of tests that have passed.
func check(stderr io.Writer, p *project.Project, pol *policy.Policy, flags project.Flags) (int, error) {
	// A file that is only being checked may be meant for somewhere else.
	if flags.Policy == "" {
		if _, err := checkTrustAndSources(p, pol, project.Flags{}, true); err != nil {
			return 0, err
		}
	}
	result := pol.Check()
	allowForMissingBundles(pol, &result)
	for _, w := range append(result.Warnings, missingSecrets(pol)...) {
		fmt.Fprintf(stderr, "postern: warning: %s\n", w)
	}
	for _, warning := range append(explain.Caps(pol.Capped()), explain.SocketWarnings(pol)...) {
		fmt.Fprintf(stderr, "postern: %s\n", warning)
	}
	for _, f := range slices.Concat(result.Faults, result.Failures) {
		fmt.Fprintf(stderr, "postern: %s\n", f)
	}
	if len(result.Faults) > 0 {
		return 0, fmt.Errorf("the policy has %s", explain.Count(len(result.Faults), "fault"))
	}
	if len(result.Failures) > 0 {
		return 0, fmt.Errorf("%d of %s failed", len(result.Failures), explain.Count(result.Tests, "test"))
	}
	noteTrust(stderr, p, pol, flags)
	return result.Tests, nil
}

func printEffective(w io.Writer, p *project.Project, pol *policy.Policy) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, e := range describe.Of(pol, p.Show) {
		fmt.Fprintf(table, "%s\t%s\t%s\n", cmp.Or(string(e.Layer), "default"), e.Source, e)
	}
	_ = table.Flush()
}

// checkTrustAndSources returns the error with which a run would refuse the policy's files or its secret sources.
// If trust is set, the files count as trusted as they are. It also returns the paths that a sandbox can change.
func checkTrustAndSources(p *project.Project, pol *policy.Policy, flags project.Flags, trust bool) (writable []string, err error) {
	if writable, err = p.Writable(pol); err != nil {
		return nil, err
	}
	exposed := func(doc policy.Document) bool { return p.Exposed(doc, writable) }
	if err := p.CheckTrust(pol, flags, exposed, trust); err != nil {
		return nil, err
	}
	_, err = session.CheckSources(p, pol, writable)
	return writable, err
}

// missingSecrets warns of secrets that are plainly absent. It reads no secret, runs no command and asks no
// keyring or server.
func missingSecrets(pol *policy.Policy) []policy.Problem {
	var problems []policy.Problem
	for _, use := range project.RequestUses(pol) {
		if missing, fix := secret.Missing(use.Source, os.Environ()); missing {
			message := fmt.Sprintf("%s gives no secret now, so requests that need %s would fail", use.Source, use.Owner)
			if fix != "" {
				message += "; " + fix
			}
			problems = append(problems, policy.Problem{Position: use.At, Message: message})
		}
	}
	return problems
}
