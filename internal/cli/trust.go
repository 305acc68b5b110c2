package cli

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/rules/describe"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

func trustCommand() *cobra.Command {
	var yes, revoke bool
	cmd := &cobra.Command{
		Use:   "trust [flags] [FILE]",
		Short: "Review the project's policy file and approve its current content",
		Long: `Show what a policy file grants, and approve its current content. FILE defaults to postern.hcl.

The sandbox could edit a policy file in the workspace, so postern uses one only while it is
unchanged since you approved it. Run trust again after each edit. At a terminal, you are
asked to confirm.`,
		Args:    takes(0, 1),
		PreRunE: outsideOnly,
		RunE: withProject(func(cmd *cobra.Command, p *project.Project, args []string) error {
			path := p.Policy()
			if len(args) > 0 {
				path = p.Abs(args[0])
			}
			if revoke {
				return revokeTrust(cmd.OutOrStdout(), p, path)
			}
			// A trusted postern.hcl makes its directory a workspace, where its paths start.
			if filepath.Base(path) == project.PolicyName {
				p.Root = filepath.Dir(project.TrustKey(path))
			}
			if err := trustFile(cmd.OutOrStdout(), p, path, !yes && stdinIsTerminal()); err != nil {
				return err
			}
			applyNow(cmd, p, p.Root)
			return nil
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "don't ask for confirmation")
	cmd.Flags().BoolVar(&revoke, "revoke", false, "withdraw the approval of the file")
	return cmd
}

func revokeTrust(w io.Writer, p *project.Project, path string) error {
	if !p.Trust.Has(project.TrustKey(path)) {
		return fmt.Errorf("%s is not trusted", p.Show(path))
	}
	if err := p.Trust.Revoke(project.TrustKey(path)); err != nil {
		return err
	}
	fmt.Fprintf(w, "%s is no longer trusted\n", p.Show(path))
	return nil
}

// trustFile shows what a policy file grants, and records the digest of exactly the bytes that it showed.
func trustFile(w io.Writer, p *project.Project, path string, ask bool) error {
	pol, err := loadForTrust(p, path)
	if err != nil {
		return err
	}
	var lines []string
	for _, e := range describe.Written(pol, p.Show) {
		lines = append(lines, e.String())
	}
	if len(lines) == 0 {
		lines = []string{"grants nothing"}
	}
	fmt.Fprintf(w, "%s:\n  %s\n", p.Show(path), strings.Join(append(lines, trustWarnings(p, pol)...), "\n  "))
	if ask && !confirm(w, "Trust it?") {
		return errors.New("not trusted")
	}
	if err := p.Trust.Approve(project.TrustKey(path), pol.Documents()[0].Digest); err != nil {
		return err
	}
	fmt.Fprintf(w, "trusted %s\n", p.Show(path))
	return nil
}

// loadForTrust loads one policy file by itself. It refuses a file that would be unsafe even if it were trusted.
func loadForTrust(p *project.Project, path string) (*policy.Policy, error) {
	pol, err := policy.Load(p.Config(policy.File{Layer: policy.Project, Path: path}))
	if err != nil {
		return nil, err
	}
	writable, err := p.Writable(pol)
	if doc := pol.Documents()[0]; err == nil && p.Exposed(doc, writable) {
		err = p.CheckSources(pol, doc)
	}
	return pol, err
}

// trustWarnings lists what in a policy file defeats the sandbox, and what the admin's limit overrules.
func trustWarnings(p *project.Project, pol *policy.Policy) (lines []string) {
	if mode, _ := pol.Mode(); mode == policy.MonitorMode {
		lines = append(lines, "WARNING: monitor mode lets the command send ANYTHING it can read to ANY public host that no rule denies.")
	}
	doc := pol.Documents()[0]
	caps, _ := p.CappedIn(doc.File, doc.Contents) // a broken admin policy is reported when it stops a run
	return slices.Concat(lines, explain.SocketWarnings(pol), explain.Caps(caps))
}
