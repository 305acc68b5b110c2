package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/rules/describe"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

func trustCommand() *cobra.Command {
	var yes, revoke bool
	cmd := &cobra.Command{
		Use:   "trust [flags] [FILE]",
		Short: "Review the project's policy and approve it as it is now",
		Long: `Show what a policy file grants, and approve its present content.

A policy that the sandbox can write to counts only while it is unchanged since it
was approved. At a terminal you are asked first.`,
		Args:    takes(0, 1),
		PreRunE: outsideOnly,
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := project.Find()
			if err != nil {
				return err
			}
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
			if err := approve(cmd.OutOrStdout(), p, path, !yes && term.IsTerminal(int(os.Stdin.Fd()))); err != nil {
				return err
			}
			applyNow(cmd, p, p.Root)
			return nil
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "don't ask")
	cmd.Flags().BoolVar(&revoke, "revoke", false, "forget that the file was ever trusted")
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

// approve records the digest of the very bytes that it showed.
func approve(w io.Writer, p *project.Project, path string, ask bool) error {
	pol, err := policy.Load(p.Config(policy.File{Layer: policy.Project, Path: path}))
	if err != nil {
		return err
	}
	doc := pol.Documents()[0]
	writable, err := p.Writable(pol)
	if err != nil {
		return err
	}
	if p.Exposed(doc, writable) {
		if err := p.CheckSources(pol, doc); err != nil {
			return err
		}
	}
	fmt.Fprintf(w, "%s:\n", p.Show(path))
	for _, line := range describeChange(p, pol) {
		fmt.Fprintf(w, "  %s\n", line)
	}
	// An admin's file that can't be used stops the run itself, and says so there.
	caps, _ := p.CappedIn(doc.File, doc.Contents)
	for _, line := range explain.Caps(caps) {
		fmt.Fprintf(w, "  %s\n", line)
	}
	if ask {
		fmt.Fprint(w, "Trust it? [y/N] ")
		answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
			return errors.New("not trusted")
		}
	}
	if err := p.Trust.Approve(project.TrustKey(path), doc.Digest); err != nil {
		return err
	}
	fmt.Fprintf(w, "trusted %s\n", p.Show(path))
	return nil
}

// describeChange lists all that a policy grants and restricts, and last what undoes the sandbox.
func describeChange(p *project.Project, pol *policy.Policy) []string {
	var lines []string
	for _, e := range describe.Written(pol, p.Show) {
		lines = append(lines, e.String())
	}
	if mode, _ := pol.Mode(); mode == policy.MonitorMode {
		lines = append(lines, "WARNING: monitor mode lets the command send ANYTHING it can read to ANY public host that no rule denies.")
	}
	lines = append(lines, explain.SocketWarnings(pol)...)
	if len(lines) == 0 {
		return []string{"grants nothing"}
	}
	return lines
}
