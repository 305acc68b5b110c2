package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/logs/export"
	"github.com/postern/postern/internal/logs/view"
	"github.com/postern/postern/internal/session"
	"github.com/postern/postern/internal/workspace/project"
)

// logFlags are the flags of log, as they were typed.
type logFlags struct {
	file, run, since                              string
	hosts, decisions, kinds, credentials, clients []string
	blocked, follow, json, csv                    bool
}

func logCommand() *cobra.Command {
	var o logFlags
	cmd := &cobra.Command{
		Use:   "log [flags]",
		Short: "Show what happened in this workspace's last run",
		Long: `Show what happened in this workspace's last run, or in the runs that the flags choose.
An event must fit every filter. Those that take a list also take commas, or may be repeated.`,
		Example: "  postern log --blocked\n  postern log --follow\n  postern log --kind exec,file\n  postern log --since 7d --host .example.com --csv",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			filter, err := o.filter(cmd)
			if err != nil {
				return usageError(cmd, err)
			}
			// Nearly everything read becomes garbage at once, so collect less often, within a memory limit.
			debug.SetGCPercent(400)
			debug.SetMemoryLimit(64 << 20)
			if o.follow && o.file != "" {
				awaitFile(cmd.ErrOrStderr(), o.file, o.run != "")
			}
			source, err := findLogs(o.file, o.run, filter.Since, o.follow)
			if err != nil {
				return err
			}
			filter.Run = source.run
			out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
			r := logReader{filter: filter, view: o.view(out), out: out, warnings: cmd.ErrOrStderr()}
			if _, grouped := r.view.(*view.Blocks); grouped && !o.narrowed() {
				r.filter.Blocked = false // this view needs every event, to count as postern runs does
			}
			if o.follow {
				err = r.follow(source)
			} else {
				err = r.read(source)
			}
			if flushErr := out.Flush(); err == nil {
				return flushErr
			}
			return err
		},
	}
	cmd.PersistentFlags().StringVar(&o.file, "file", "", "read `FILE` instead of this workspace's logs")
	cmd.PersistentFlags().StringVar(&o.run, "run", "", "take the run with this `ID`, or the only one that starts so")
	flags := cmd.Flags()
	flags.BoolVar(&o.blocked, "blocked", false, "show what was blocked or only monitored, and what would allow it")
	flags.StringVar(&o.since, "since", "", "show every run's events since `TIME`, as in 1h, 7d, 14:30 or 2026-01-02")
	flags.StringSliceVar(&o.hosts, "host", nil, "show only these `HOSTS`, written as in a policy")
	flags.StringSliceVar(&o.decisions, "decision", nil, "show only these `DECISIONS`: allow, deny, ask, monitor")
	flags.StringSliceVar(&o.kinds, "kind", nil, "show only these `KINDS`: run, dns, connect, http, result, token, approval, policy, exec, file, ssh, sign, login")
	flags.StringSliceVar(&o.credentials, "credential", nil, "show only the events of the credentials with these `NAMES`")
	flags.StringSliceVar(&o.clients, "client", nil, "show only the events of a gateway's clients with these `NAMES`")
	flags.BoolVarP(&o.follow, "follow", "f", false, "go on showing events, later runs' too; with --run, until that run ends")
	flags.BoolVar(&o.json, "json", false, "print the events as they are stored")
	flags.BoolVar(&o.csv, "csv", false, "print the events as CSV")
	cmd.AddCommand(verifyCommand(&o), exportCommand())
	return cmd
}

// notEmpty rejects a flag with an empty value, as from an unset variable in a script. It would otherwise
// select everything.
func notEmpty(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if f := cmd.Flag(name); f.Changed && strings.Trim(f.Value.String(), "[],") == "" {
			return fmt.Errorf("--%s needs a value", name)
		}
	}
	return nil
}

func (o *logFlags) filter(cmd *cobra.Command) (f view.Filter, err error) {
	if err := notEmpty(cmd, "file", "run", "since", "host", "decision", "kind", "credential", "client"); err != nil {
		return f, err
	}
	if o.json && o.csv {
		return f, errors.New("give --json or --csv, not both")
	}
	f.Blocked = o.blocked
	f.Credentials, f.Clients = labels("credential", o.credentials), labels("client", o.clients)
	if f.Decisions, err = view.ParseDecisions(o.decisions); err != nil {
		return f, fmt.Errorf("--decision: %w", err)
	}
	if f.Kinds, err = view.ParseKinds(o.kinds); err != nil {
		return f, fmt.Errorf("--kind: %w", err)
	}
	if o.hosts != nil {
		if f.Hosts, err = view.ParseHosts(o.hosts); err != nil {
			return f, fmt.Errorf("--host: %w", err)
		}
	}
	if o.since != "" {
		if f.Since, err = view.ParseSince(o.since, time.Now()); err != nil {
			return f, fmt.Errorf("--since: %w", err)
		}
	}
	return f, nil
}

// labels returns the labels of policy blocks, which may be given as "api" or as "credential.api".
func labels(block string, names []string) (found []string) {
	for _, name := range names {
		if name != "" {
			found = append(found, strings.TrimPrefix(name, block+"."))
		}
	}
	return found
}

// narrowed reports whether a flag selects events by one of their fields.
func (o *logFlags) narrowed() bool {
	return len(o.hosts)+len(o.decisions)+len(o.kinds)+len(o.credentials)+len(o.clients) > 0
}

func (o *logFlags) view(out io.Writer) view.View {
	empty := "no event matches"
	// With a filter, an empty result doesn't mean that nothing was blocked.
	if o.blocked && !o.narrowed() {
		empty = "nothing was blocked"
	}
	switch {
	case o.json:
		return &view.JSON{Out: out}
	case o.csv:
		return view.NewCSV(out)
	case o.blocked && !o.follow:
		return &view.Blocks{Out: out, Empty: empty}
	}
	return &view.Table{Out: out, Runs: o.run == "" && (o.since != "" || o.follow), Fixes: o.blocked, Empty: empty}
}

func verifyCommand(o *logFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "verify [flags]",
		Short: "Check that a log has not been altered",
		Long:  "Check that a log has not been altered or cut short. The exit status is 1 if it has.",
		Args:  takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := notEmpty(cmd, "file", "run"); err != nil {
				return usageError(cmd, err)
			}
			source, err := findLogs(o.file, o.run, time.Time{}, false)
			if err != nil {
				return err
			}
			f, err := os.Open(source.logs[0].Path)
			if err != nil {
				return err
			}
			defer f.Close()
			var n int
			if o.file != "" && o.run != "" {
				n, err = audit.VerifyRun(f, source.run)
			} else {
				n, err = audit.Verify(f)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", f.Name(), err)
			}
			fmt.Fprintf(cmd.OutOrStdout(), "ok: %s\n", explain.Count(n, "event"))
			return nil
		},
	}
}

func exportCommand() *cobra.Command {
	var file string
	var refused bool
	cmd := &cobra.Command{
		Use:   "export [flags]",
		Short: "Send the events that ended runs could not export",
		Long: `Send what ended runs left unsent to the policy's export blocks. Every run does that too.

The exit status is 1 if events still wait.`,
		Args:    takes(0, 0),
		PreRunE: outsideOnly,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flag("file").Changed || cmd.Flag("run").Changed {
				return usageError(cmd, errors.New("export sends all that waits, and takes no --file or --run"))
			}
			p, pol, err := loadPolicy(file)
			if err != nil {
				return err
			} else if len(pol.Settings().Exports) == 0 {
				return errors.New("the policy exports nothing; add an export block to its audit block")
			}
			if err := p.WouldStop(pol, project.Flags{Policy: file}); err != nil {
				return err
			}
			writable, err := p.Writable(pol)
			if err != nil {
				return err
			}
			places, err := session.CheckSources(p, pol, writable)
			if err != nil {
				return err
			}
			warn := func(line string) { fmt.Fprintf(cmd.ErrOrStderr(), "postern: %s\n", line) }
			for _, block := range pol.Settings().Exports {
				exporter := export.New(block, p.StateDir, places, warn)
				if refused {
					err = errors.Join(err, exporter.Requeue())
				}
				sent, failure := exporter.Drain(cmd.Context())
				if fmt.Fprintf(cmd.OutOrStdout(), "%s: sent %d\n", block.Name, sent); failure != nil {
					err = errors.Join(err, fmt.Errorf("export %q: %w; events still wait", block.Name, failure))
				}
			}
			return err
		},
	}
	cmd.Flags().StringVar(&file, "policy", "", policyFlagHelp)
	cmd.Flags().BoolVar(&refused, "refused", false, "also send the events that a collector has refused as invalid")
	return cmd
}
