package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/rules/suggest"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

func suggestCommand() *cobra.Command {
	past := pastRuns{fileFlag: "file"}
	cmd := &cobra.Command{
		Use:   "suggest [flags]",
		Short: "Draft a policy from what the last run did",
		Long: `Print the narrowest policy that covers what went out in this workspace's last run.

Appended to a policy with >>, the draft holds only what that policy lacks. Anywhere
else it is a whole policy, and has nothing of the postern.hcl that it may replace.`,
		Example: "  postern run --mode monitor -- npm install\n  postern suggest >> postern.hcl\n  postern trust",
		Args:    takes(0, 0),
		RunE: withProject(func(cmd *cobra.Command, p *project.Project, _ []string) error {
			output, size := outputFile(cmd.OutOrStdout())
			if output == p.Policy() && size == 0 && p.Trust.Has(project.TrustKey(output)) {
				fmt.Fprintf(cmd.ErrOrStderr(), "postern: warning: %s is empty, and the draft has none of the deny rules, credentials or hidden files "+
					"that it had\n  to keep those, put it back and use >>\n", p.Show(output))
			}
			if size == 0 || output != p.Policy() && !strings.HasSuffix(output, ".hcl") {
				output = ""
			}
			config, err := draftConfig(p, output)
			if err != nil {
				return err
			}
			drafter, err := suggest.New(config)
			if err != nil {
				return err
			}
			runs, err := past.read(cmd, drafter.Add)
			if err != nil {
				return err
			}
			draft, err := drafter.Draft(runs.String(), runs.command)
			if err != nil {
				return err
			}
			for _, warning := range draft.Warnings {
				fmt.Fprintf(cmd.ErrOrStderr(), "postern: warning: %s\n", warning)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), draft.Text)
			return err
		}),
	}
	past.addFlags(cmd)
	return cmd
}

// outputFile returns the path and size of w, if it is a regular file.
func outputFile(w io.Writer) (path string, size int64) {
	f, ok := w.(*os.File)
	if !ok {
		return "", 0
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return "", 0
	}
	return platform.PathOf(f), info.Size()
}

// draftConfig prepares for a draft that is appended to the file appendTo. If that is empty, the draft
// replaces the project's policy.
func draftConfig(p *project.Project, appendTo string) (suggest.Config, error) {
	s := suggest.Config{Show: p.Show}
	s.Preset = func(name string) (*policy.Policy, error) {
		c := p.Config()
		c.Use = []string{name}
		return policy.Load(c)
	}
	files := project.AdminFiles()
	for _, path := range []string{p.UserPolicy(), p.OwnPolicy()} {
		if _, err := os.Lstat(path); err == nil {
			files = append(files, policy.File{Layer: policy.User, Path: path})
		}
	}
	path, before := p.Policy(), ""
	if appendTo != "" {
		const limit = 1 << 20
		raw, err := textfile.Read(appendTo, limit)
		if err != nil {
			return s, err
		}
		path, before, s.AppendsTo = appendTo, string(raw), p.Show(appendTo)
	}
	if path != p.UserPolicy() && path != p.OwnPolicy() {
		files = append(files, policy.File{Layer: policy.Project, Path: path})
	}
	s.Load = func(draft string) (*policy.Policy, error) {
		c := p.Config(files...)
		c.Contents = map[string]string{path: before + draft}
		return policy.Load(c)
	}
	return s, nil
}
