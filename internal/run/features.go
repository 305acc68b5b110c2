package run

import (
	"errors"

	"github.com/postern/postern/sandbox"
)

// A feature is work that goes on beside the command, from before the sandbox is built until
// it is empty. Any function may be nil. The function that prepares a feature may add to the
// layout, and uses Defer for what must be released however far the run gets.
type feature struct {
	name string
	// beforeBuild is called when the layout is otherwise complete.
	beforeBuild func() error
	// notes returns lines for the user, once the sandbox is built.
	notes func() []string
	// start is called with the log open, just before the command starts.
	start func(*sandbox.Command) error
	// end is called once no process is left inside, with the log still open, even if start was not reached.
	end func() error
}

// features start in their order, and end in the opposite one.
type features []feature

func (r *runner) prepareFeatures() (all features, err error) {
	r.fenceWorkspace()
	for _, prepare := range []func() (feature, error){r.snapshotHistory, r.holdChanges, r.guardWorkspace, r.watchPrograms, r.limitResources, r.reportStrays} {
		f, err := prepare()
		if err != nil {
			return nil, err
		}
		all = append(all, f)
	}
	return all, nil
}

func (all features) beforeBuild() (err error) {
	for _, f := range all {
		if f.beforeBuild != nil && err == nil {
			err = f.beforeBuild()
		}
	}
	return err
}

func (all features) notes() (lines []string) {
	for _, f := range all {
		if f.notes != nil {
			lines = append(lines, f.notes()...)
		}
	}
	return lines
}

// start starts the session's background work, and then the features. Their ends go on the
// clean-up stack first, so that reloads have stopped before they put files back.
func (r *runner) start(all features, c *sandbox.Command) (err error) {
	for _, f := range all {
		if f.end != nil {
			r.DeferErr(f.name, f.end)
		}
	}
	r.Start()
	for _, f := range all {
		if f.start != nil && err == nil {
			err = f.start(c)
		}
	}
	if err != nil {
		err = errors.Join(err, r.box.Close())
	}
	return err
}
