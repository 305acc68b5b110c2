package cli

import (
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/rules/detect"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

// starterPolicy is the text that init writes, once it has filled in the empty use list.
//
//go:embed starter.hcl
var starterPolicy string

func initCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init",
		Short: "Write a starting policy for this project",
		Long: `Write a postern.hcl for this project, and trust it.

The policy uses the presets that match the project: its agents' settings, its package
manifests and its git remotes. Every other host is blocked. To see each rule that the
presets add, run postern check --effective.`,
		Args:    takes(0, 0),
		PreRunE: outsideOnly,
		RunE: withProject(func(cmd *cobra.Command, p *project.Project, _ []string) error {
			if err := p.CheckRoot(); err != nil {
				return err
			}
			return initialize(cmd.OutOrStdout(), p)
		}),
	}
}

func initialize(w io.Writer, p *project.Project) error {
	path := p.Policy()
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%s is there already; edit it, then run postern trust", p.Show(path))
	}
	list, chosen, leftOut := choosePresets(p)
	if err := createFile(path, []byte(strings.Replace(starterPolicy, "use = []", "use = "+list, 1)), 0o644); err != nil {
		return err
	}
	pol, err := loadForTrust(p, path)
	if err == nil {
		err = p.Trust.Approve(project.TrustKey(path), pol.Documents()[0].Digest)
	}
	if err != nil {
		// A policy that is not trusted would stop every run here.
		return errors.Join(err, os.Remove(path))
	}
	summary := []string{"presets: none (postern presets lists them)", "allowed: no host yet"}
	if len(chosen) > 0 {
		summary = []string{"presets: " + strings.Join(chosen, ", "), "allowed: " + summarizeGrants(pol)}
	}
	fmt.Fprintf(w, "wrote and trusted %s\n  %s\n", p.Show(path), strings.Join(slices.Concat(summary, leftOut, trustWarnings(p, pol)), "\n  "))
	fmt.Fprintln(w, "to see every rule: postern check --effective; after an edit: postern trust")
	for _, forge := range forgesOf(p) {
		fmt.Fprintln(w, "to let the sandbox push branches and open pull requests: postern lend "+forge)
	}
	for _, k := range databasesOf(p) {
		fmt.Fprintf(w, "to let the sandbox log in to %s without the password: postern lend %s\n", k.Title, k.Protocol)
	}
	if detect.UsesKubernetes(p.Root) {
		fmt.Fprintln(w, "to let the sandbox read your cluster: postern lend kubernetes")
	}
	if lacksSigningKey(p) {
		fmt.Fprintln(w, "your git settings sign commits; to let the sandbox commit: postern lend signing")
	}
	fmt.Fprintln(w, "next: postern run -- COMMAND")
	return nil
}

// summarizeGrants names each kind of access that the presets of a starter policy give.
func summarizeGrants(pol *policy.Policy) string {
	text := "the presets' hosts"
	if len(pol.Credentials()) > 0 {
		text += ", with your keys or log-ins for them"
	}
	if n := len(pol.Settings().Filesystem.Read); n > 0 {
		text += "; reading " + explain.Count(n, "path") + " outside the workspace"
	}
	if n := len(pol.Settings().Filesystem.Write); n > 0 {
		text += "; writing " + explain.Count(n, "path") + " outside the workspace"
	}
	return text
}

// choosePresets returns the HCL for the use list, and for the summary what is in it and what is left out.
// A preset that doesn't load on this machine is left out, and becomes a comment in the list.
func choosePresets(p *project.Project) (list string, chosen, leftOut []string) {
	var lines []string
	for _, choice := range detect.Presets(p.Root) {
		c := p.Config()
		c.Use = []string{choice.Preset}
		item, label := draft.Quote(choice.Preset)+",", fmt.Sprintf("%s (%s)", choice.Preset, choice.Reason)
		if _, err := policy.Load(c); err != nil {
			if problems, ok := errors.AsType[policy.Problems](err); ok {
				err = errors.New(problems[0].Message)
			}
			leftOut = append(leftOut, fmt.Sprintf("left out %s: %s", label, textfile.Printable(err.Error())))
			lines = append(lines, fmt.Sprintf("# %-12s # %s; `postern presets %s` says what is missing", item, choice.Reason, choice.Preset))
			continue
		}
		chosen = append(chosen, label)
		lines = append(lines, fmt.Sprintf("%-14s # %s", item, choice.Reason))
	}
	if len(lines) == 0 {
		return "[]", nil, nil
	}
	return "[\n  " + strings.Join(lines, "\n  ") + "\n]", chosen, leftOut
}
