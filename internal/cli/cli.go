// Package cli is postern's command line.
package cli

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"runtime/debug"
	"slices"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/cli/doctor"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/run"
)

// An exit is an error that chooses the exit status. With no err, nothing is printed.
type exit struct {
	status int
	err    error
}

func (e exit) Error() string { return fmt.Sprint(e.err) }

// Root returns the tree of commands.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use:           "postern",
		Short:         "Run an agent with no network and no secrets, and one filtered way out",
		SilenceErrors: true,
		SilenceUsage:  true,
		Version:       version(),
	}
	root.SetVersionTemplate("{{.Version}}\n")
	root.SetFlagErrorFunc(usageError)
	root.AddCommand(
		runCommand(), serveCommand(), attachCommand(), initCommand(), checkCommand(), trustCommand(),
		explainCommand(), presetsCommand(), doctorCommand(), versionCommand(),
	)
	root.AddCommand(ruleCommand(draft.Rule{}), ruleCommand(draft.Rule{Deny: true}))
	root.AddCommand(approvalsCommand(), answerCommand("approve", audit.Allow), answerCommand("reject", audit.Deny), whyCommand(), requestCommand())
	logs := logCommand()
	logs.AddCommand(exportCommand())
	root.AddCommand(logs, runsCommand(), undoCommand(), suggestCommand(), uiCommand())
	root.AddCommand(secretCommand(), loginCommand(), logoutCommand())
	root.AddCommand(slices.Concat(reviewCommands(), hookCommands(), bundleCommands(), importCommands(), gatewayCommands())...)
	return root
}

// Main runs a command line and returns the exit status.
func Main(args []string) int {
	// net/http complains through this logger, quoting servers; they can echo a secret.
	log.SetOutput(io.Discard)
	root := Root()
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
	case "run", "serve", "attach":
		return run.Failed
	case "explain", "postern":
		return 2
	}
	return 1
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w\n  usage: %s", err, cmd.UseLine())
}

// takes checks the number of arguments. A negative most is no limit.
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

// outsideOnly guards the commands that would only change the private home.
func outsideOnly(cmd *cobra.Command, _ []string) error {
	if os.Getenv("POSTERN_RUN") != "" {
		return fmt.Errorf("%s has no effect from inside the sandbox; run it outside\n  to ask for access from here: postern request HOST --reason TEXT", cmd.Name())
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

func version() string {
	v := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		v = info.Main.Version
	}
	return fmt.Sprintf("postern %s %s %s/%s", v, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  takes(0, 0),
		Run:   func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), version()) },
	}
}
