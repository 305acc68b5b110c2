package cli

import (
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/rules/detect"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

// starterPolicy has an empty list, use, for init to fill.
//
//go:embed starter.hcl
var starterPolicy string

func initCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init",
		Short: "Write a starting policy for this project, and trust it",
		Long: `Write a postern.hcl with the presets that the project's files and git remotes call
for. Show what it grants, and trust it.`,
		Args:    takes(0, 0),
		PreRunE: outsideOnly,
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, err := project.Find()
			if err != nil {
				return err
			}
			if err := p.CheckRoot(); err != nil {
				return err
			}
			return initialize(cmd.OutOrStdout(), p)
		},
	}
}

func initialize(w io.Writer, p *project.Project) error {
	exists := fmt.Errorf("%s is there already; edit it, then run postern trust", p.Show(p.Policy()))
	if _, err := os.Lstat(p.Policy()); err == nil {
		return exists
	}
	text := strings.Replace(starterPolicy, "use = []", "use = "+choosePresets(w, p), 1)
	f, err := os.OpenFile(p.Policy(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return exists
	} else if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	if err = errors.Join(err, f.Close()); err == nil {
		err = approve(w, p, p.Policy(), false)
	}
	if err != nil {
		// A policy that is not trusted would stop every run here.
		return errors.Join(err, os.Remove(p.Policy()))
	}
	fmt.Fprintln(w, "  after each edit: postern trust")
	return nil
}

// choosePresets returns the list for use. A preset that doesn't load on this machine is a comment in it.
func choosePresets(w io.Writer, p *project.Project) string {
	var lines []string
	for _, choice := range detect.Presets(p.Root) {
		c := p.Config()
		c.Use = []string{choice.Preset}
		item := draft.Quote(choice.Preset) + ","
		if _, err := policy.Load(c); err != nil {
			if problems, ok := errors.AsType[policy.Problems](err); ok {
				err = errors.New(problems[0].Message)
			}
			fmt.Fprintf(w, "left out %s (%s): %s\n", choice.Preset, choice.Reason, textfile.Printable(err.Error()))
			lines = append(lines, fmt.Sprintf("# %-12s # %s; `postern presets %s` says what is missing", item, choice.Reason, choice.Preset))
			continue
		}
		fmt.Fprintf(w, "chose %s (%s)\n", choice.Preset, choice.Reason)
		lines = append(lines, fmt.Sprintf("%-14s # %s", item, choice.Reason))
	}
	if len(lines) == 0 {
		fmt.Fprintln(w, "chose no preset, as nothing here calls for one; to list them: postern presets")
		return "[]"
	}
	return "[\n  " + strings.Join(lines, "\n  ") + "\n]"
}
