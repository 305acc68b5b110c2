package cli

import (
	"errors"
	"fmt"
	"net/http"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/internal/rules/subscribe"
	"github.com/postern/postern/internal/session"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

func syncCommand() *cobra.Command {
	var ifDue bool
	cmd := &cobra.Command{
		Use:     "sync [flags]",
		Short:   "Fetch the policy bundles that this machine subscribes to",
		Args:    takes(0, 0),
		PreRunE: outsideOnly,
		RunE:    withProject(func(cmd *cobra.Command, p *project.Project, _ []string) error { return syncBundles(cmd, p, ifDue) }),
	}
	cmd.Flags().BoolVar(&ifDue, "if-due", false, "fetch only those whose refresh interval has passed, as runs do")
	return cmd
}

// A synced is the result of fetching one bundle.
type synced struct {
	line     string
	warnings []string
	err      error
}

func syncBundles(cmd *cobra.Command, p *project.Project, ifDue bool) error {
	// The run that started this command may have ended, leaving nobody to read its output.
	signal.Ignore(syscall.SIGPIPE)
	pol, problems := p.Subscribers()
	subscriptions := pol.Settings().Subscriptions
	if len(subscriptions) == 0 {
		if problems == nil && !ifDue {
			fmt.Fprintf(cmd.ErrOrStderr(), "postern: there is nothing to fetch: neither %s nor the admin's policy has a bundle block\n", p.Show(p.UserPolicy()))
		}
		return problems
	}
	client, err := bundleClient(p, pol)
	if err != nil {
		return errors.Join(problems, err)
	}
	// The bundles are fetched concurrently, so that one dead server delays no other.
	results := make([]synced, len(subscriptions))
	var all sync.WaitGroup
	for i, s := range subscriptions {
		all.Go(func() { results[i] = syncBundle(cmd, p, pol, client, subscribe.For(p.StateDir, s), ifDue) })
	}
	all.Wait()
	for _, r := range results {
		fmt.Fprint(cmd.OutOrStdout(), r.line)
		for _, warning := range r.warnings {
			fmt.Fprintf(cmd.ErrOrStderr(), "postern: warning: %s\n", warning)
		}
		if r.err != nil {
			_ = printLines(cmd.ErrOrStderr(), "", strings.Split("postern: "+r.err.Error(), "\n")) // a server may have chosen part of the text
		}
	}
	// Reload even if nothing is new, because a run may not have noticed what another process has just
	// fetched.
	if !ifDue && slices.ContainsFunc(results, func(r synced) bool { return r.err == nil }) {
		applyNow(cmd, p, "")
	}
	if problems != nil || slices.ContainsFunc(results, func(r synced) bool { return r.err != nil }) {
		return exit{1, problems}
	}
	return nil
}

// bundleClient returns the HTTP client for fetching bundles. It may need the corporate proxy's password,
// whose source is checked as it is for a run.
func bundleClient(p *project.Project, pol *policy.Policy) (*http.Client, error) {
	writable, err := p.Writable(pol)
	if source := pol.Upstream().Password; err == nil && p.HasHadSandbox() && (source.File != "" || source.Command != nil) {
		_, err = session.CheckSources(p, pol, writable)
	}
	return dial.OwnClient(pol, p.SafeEnvironment(writable)), err
}

func syncBundle(cmd *cobra.Command, p *project.Project, subscribers *policy.Policy, client *http.Client, slot subscribe.Slot, ifDue bool) synced {
	if ifDue {
		if due, err := slot.Claim(); !due {
			return synced{err: err}
		}
	}
	now, changed, err := slot.Sync(cmd.Context(), client, func(c *subscribe.Copy) error {
		return p.CheckNewCopy(subscribers, slot.Subscription, c.ForPolicy())
	})
	if err != nil {
		if kept, _ := slot.Current(); kept != nil {
			return synced{err: fmt.Errorf("%w\n  serial %d stays in use", err, kept.Serial)}
		}
		return synced{err: fmt.Errorf("%w\n  there is no good copy, so runs stop until one is fetched", err)}
	}
	state := "is up to date"
	if changed {
		state = "is new"
	}
	r := synced{line: fmt.Sprintf("%s: serial %d %s (expires %s)\n", slot.Name, now.Serial, state, now.Expiry())}
	if slot.Bundle = now.ForPolicy(); slot.Warning() != "" {
		// That warning's advice is to run this command, so it is not shown here.
		effect := ": its grants have lapsed, and its restrictions stay"
		if end := slot.Lapses(); time.Now().Before(end) {
			effect = ", and its grants will lapse at " + end.UTC().Format(time.RFC3339)
		}
		r.warnings = append(r.warnings, fmt.Sprintf("bundle %q expired at %s%s; ask its signer for a newer one", slot.Name, now.Expiry(), effect))
	}
	if err := slot.Share(); err != nil {
		r.warnings = append(r.warnings, fmt.Sprintf("the machine's other users must fetch bundle %q themselves: %v", slot.Name, err))
	}
	return r
}
