package run

import (
	"errors"
	"slices"

	"github.com/postern/postern/sandbox"
)

// A duty is something that a run does from before the sandbox is built until
// after it is empty. Any field may be nil.
type duty struct {
	// build is called just before the sandbox is built, with all else in its layout.
	build func(*sandbox.Layout) error
	// notes are for the user, once the sandbox is built and before the command starts.
	notes func() []string
	// start is called with the log open, just before the command starts.
	start func(*sandbox.Command) error
	// exited is called with the command's status, if it ran, before end.
	exited func(status int)
	// end is called once no process is left inside, with the log still open, even if a start failed.
	end func() error
	// close is called last, however far the run got.
	close func()
}

// duties start in their order, and end in the opposite one.
type duties []duty

// prepareDuties adds to l. Even with an error, what it returns must be closed.
func (s *session) prepareDuties(l *sandbox.Layout) (duties, error) {
	var all duties
	for _, prepare := range []func(*sandbox.Layout) (duty, error){s.snapshotHistory, s.holdChanges, s.watchWorkspace, s.watchPrograms, s.limitResources, s.fenceWorkspace, s.nameStrays} {
		d, err := prepare(l)
		if err != nil {
			return all, err
		}
		all = append(all, d)
	}
	return all, nil
}

func (all duties) build(l *sandbox.Layout) error {
	for _, d := range all {
		if d.build == nil {
			continue
		}
		if err := d.build(l); err != nil {
			return err
		}
	}
	return nil
}

func (all duties) notes() (lines []string) {
	for _, d := range all {
		if d.notes != nil {
			lines = append(lines, d.notes()...)
		}
	}
	return lines
}

func (all duties) start(c *sandbox.Command) error {
	for _, d := range all {
		if d.start == nil {
			continue
		}
		if err := d.start(c); err != nil {
			return err
		}
	}
	return nil
}

func (all duties) exited(status int) {
	for _, d := range all {
		if d.exited != nil {
			d.exited(status)
		}
	}
}

func (all duties) end() (err error) {
	for _, d := range slices.Backward(all) {
		if d.end != nil {
			err = errors.Join(err, d.end())
		}
	}
	return err
}

func (all duties) close() {
	for _, d := range slices.Backward(all) {
		if d.close != nil {
			d.close()
		}
	}
}
