// Package cli implements postern's commands. Each one parses its flags, calls the package that does the
// work, and prints the result. Root lists them all, in the groups that postern --help shows.
package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/cli/doctor"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/session"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/project"
)

// An exit is an error that sets the exit status. If err is nil, nothing is printed.
type exit struct {
	status int
	err    error
}

func (e exit) Error() string { return fmt.Sprint(e.err) }

const rootHelp = `postern runs an agent, or any other command, in a sandbox with no network and no secrets.
Its only way out is a proxy that allows what your policy allows, and adds credentials on the way.

To begin, in your project's directory:

  postern init                write a starting policy
  postern run -- claude       run an agent, or any command, in the sandbox
  postern log --blocked       see what was blocked, and why
  postern allow example.com   allow a host, even while the agent runs`

// bareRoot returns the root of the tree, with no commands.
func bareRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "postern",
		Short:         "Run an agent with no network and no secrets, and one filtered way out",
		Long:          rootHelp,
		SilenceErrors: true,
		SilenceUsage:  true,
		Version:       version(),
	}
	root.SetVersionTemplate("{{.Version}}\n")
	root.SetFlagErrorFunc(usageError)
	return root
}

// rootFor returns as much of the tree as args need. Making every command would delay the start of a run.
func rootFor(args []string) *cobra.Command {
	if len(args) == 0 || args[0] != "run" {
		return Root()
	}
	root := bareRoot()
	root.AddCommand(runCommand())
	return root
}

// Root returns the tree of commands.
func Root() *cobra.Command {
	root := bareRoot()
	cobra.EnableCommandSorting = false // within a group, the most used command comes first
	group := func(id, title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: id, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = id
		}
		root.AddCommand(commands...)
	}
	group("start", "Set up and run:", initCommand(), runCommand(), doctorCommand(), hookCommand(), cleanCommand())
	group("live", "Work with a running sandbox:", liveCommands()...)
	group("logs", "See what happened:", logCommand(), runsCommand(), uiCommand())
	group("policy", "Change and check the policy:",
		ruleCommand(draft.Rule{}), ruleCommand(draft.Rule{Deny: true}), rulesCommand(), suggestCommand(), presetsCommand(),
		explainCommand(), checkCommand(), trustCommand(), importCommand())
	group("approvals", "Answer requests for access:",
		approvalsCommand(), answerCommand("approve", audit.Allow), answerCommand("reject", audit.Deny))
	group("review", "Review the agent's changes:", diffCommand(), applyCommand(), discardCommand(), undoCommand())
	group("secrets", "Manage secrets and log-ins:", lendCommand(), secretCommand(), loginCommand(), logoutCommand())
	group("inside", "From inside the sandbox:", whyCommand(), requestCommand(), indexCodexCommand(), xdgOpenCommand(), xclipCommand())
	group("fleet", "Containers, gateways and fleets:", serveCommand(), attachCommand(), caCommand(), bundleCommand(), syncCommand())
	root.AddCommand(versionCommand())
	return root
}

// Main runs a command line and returns the exit status.
func Main(args []string) int {
	// net/http writes to the standard logger and quotes what servers send, which may echo a secret.
	log.SetOutput(io.Discard)
	root := rootFor(args)
	root.SetArgs(args)
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	e, ok := errors.AsType[exit](err)
	if !ok {
		e = exit{failureStatus(cmd), err}
	}
	if e.err != nil {
		fmt.Fprintf(os.Stderr, "postern: %v\n", doctor.Advise(e.err))
	}
	return e.status
}

func failureStatus(cmd *cobra.Command) int {
	switch cmd.Name() {
	case "run", "exec", "serve", "attach":
		return session.Failed
	case "explain", "postern":
		return 2
	}
	return 1
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w\n  usage: %s", err, cmd.UseLine())
}

// takes checks the number of arguments. If most is negative, there is no maximum.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usageError(cmd, errors.New("an argument is missing"))
		case most >= 0 && len(args) > most:
			return usageError(cmd, fmt.Errorf("unexpected argument %q", args[most]))
		}
		return nil
	}
}

// outsideOnly refuses to run a command inside the sandbox, where it would change only the sandbox's private home.
func outsideOnly(cmd *cobra.Command, _ []string) error {
	if os.Getenv("POSTERN_RUN") != "" {
		return fmt.Errorf("%s has no effect from inside the sandbox; run it outside\n  to ask for a host from here: postern request HOST --reason TEXT", cmd.Name())
	}
	return nil
}

func diagnostics() hclog.Logger {
	level := hclog.LevelFromString(os.Getenv("POSTERN_LOG"))
	if level == hclog.NoLevel {
		return hclog.NewNullLogger()
	}
	return hclog.New(&hclog.LoggerOptions{Name: "postern", Level: level, Output: os.Stderr})
}

// stampedVersion is set by the linker to what packaging/version.sh prints. go install leaves it empty.
var stampedVersion string

func version() string {
	v := stampedVersion
	if v == "" {
		if info, ok := debug.ReadBuildInfo(); ok {
			v = info.Main.Version
		}
	}
	return fmt.Sprintf("postern %s %s %s/%s", cmp.Or(v, "(devel)"), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  takes(0, 0),
		Run:   func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), version()) },
	}
}

// createFile writes a new file. It never replaces an existing one, and removes its own after a failure.
func createFile(path string, data []byte, mode fs.FileMode) error {
	f, err := platform.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		os.Remove(path)
	}
	return err
}

// withProject makes a cobra RunE from a function that needs the project of the current directory.
func withProject(act func(cmd *cobra.Command, p *project.Project, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		p, err := project.Find()
		if err != nil {
			return err
		}
		return act(cmd, p, args)
	}
}

// printLines prints lines in a form that is safe on a terminal, and indents all but the first.
func printLines(w io.Writer, indent string, lines []string) error {
	for i, line := range lines {
		lines[i] = textfile.Printable(line)
	}
	_, err := fmt.Fprintln(w, strings.Join(lines, "\n"+indent))
	return err
}
