package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/rules/importer"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/project"
)

const (
	maxImport = 32 << 20
	// maxPrinted keeps a printed policy well below the size limit of a policy file.
	maxPrinted = 256 << 10
)

func importCommand() *cobra.Command {
	var o importer.Options
	var out string
	cmd := &cobra.Command{
		Use:   "import [flags] squid|srt|hosts FILE",
		Short: "Convert another tool's allowlist or settings to a policy",
		Long: `Convert another tool's configuration to a policy. The formats are:

  squid   a Squid dstdomain list, or a squid.conf
  srt     the settings of sandbox-runtime or Claude Code
  hosts   a blocklist in the format of /etc/hosts

The policy is printed on stdout. Anything that could not be converted is listed on stderr.`,
		Example:   "  postern import squid allowed.txt\n  postern import hosts blocklist.txt --out ads.hcl",
		Args:      takes(2, 2),
		ValidArgs: []string{"squid", "srt", "hosts"},
		RunE: withProject(func(cmd *cobra.Command, p *project.Project, args []string) error {
			read := map[string]func(string, importer.Options) (*importer.Result, error){
				"squid": importer.Squid, "srt": importer.SandboxRuntime, "hosts": importer.Hosts,
			}[args[0]]
			if read == nil {
				return usageError(cmd, fmt.Errorf("%q is not a format that can be imported", args[0]))
			} else if o.Deny && args[0] != "squid" {
				return usageError(cmd, errors.New("--deny is only for a Squid list, which doesn't say what it is for"))
			}
			if o.Workspace, o.Home, o.File = p.Root, p.Home, p.Abs(args[1]); textfile.Trim(o.Name) == "" {
				o.Name = args[0]
			}
			raw, err := textfile.Read(args[1], maxImport)
			if err != nil {
				return err
			}
			var result *importer.Result
			text, err := textfile.Decode(raw)
			if err == nil {
				result, err = read(text, o)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", args[1], err)
			}
			if tellDifferences(cmd.ErrOrStderr(), result); result.Empty() {
				return fmt.Errorf("%s has nothing that can be imported as %s", args[1], args[0])
			}
			return writeImport(cmd, result, out)
		}),
	}
	cmd.Flags().BoolVar(&o.Deny, "deny", false, "treat a Squid list as hosts to deny instead of hosts to allow")
	cmd.Flags().StringVar(&o.Name, "name", "", "give the rules this `LABEL`, in place of the format's name")
	cmd.Flags().StringVar(&out, "out", "", "write the policy to a new `FILE`, and long lists beside it")
	return cmd
}

func tellDifferences(w io.Writer, r *importer.Result) {
	if len(r.Omissions) > 0 {
		fmt.Fprintf(w, "postern: not carried over (%d):\n", len(r.Omissions))
	}
	for _, o := range r.Omissions {
		fmt.Fprintf(w, "  %s\n", textfile.Printable(o.String()))
	}
	for _, note := range r.Notes {
		fmt.Fprintf(w, "postern: note: %s\n", textfile.Printable(note))
	}
}

func writeImport(cmd *cobra.Command, r *importer.Result, out string) error {
	if out == "" {
		text, _ := r.Render("")
		if len(text) > maxPrinted {
			return errors.New("there are too many hosts for one policy file; with --out FILE they go in a list beside it")
		}
		_, err := io.WriteString(cmd.OutOrStdout(), text)
		return err
	}
	text, files := r.Render(strings.TrimSuffix(filepath.Base(out), ".hcl"))
	var written []string
	for _, file := range append(files, importer.List{Name: filepath.Base(out), Text: text}) {
		path := filepath.Join(filepath.Dir(out), file.Name)
		if err := createFile(path, []byte(file.Text), 0o644); err != nil {
			for _, path := range written {
				os.Remove(path)
			}
			return err
		}
		written = append(written, path)
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "postern: wrote %s\n", strings.Join(written, " and "))
	return nil
}
