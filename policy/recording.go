package policy

import (
	"fmt"

	"github.com/postern/postern/policy/internal/hclfile"
)

// Recording is what the audit blocks have logged besides traffic.
type Recording struct {
	Exec, File bool
	// ExecRequired says that the admin's limit allows no run whose programs can't be recorded.
	ExecRequired bool
	// Arguments puts programs' arguments in exec events.
	Arguments bool
	// NoArguments also leaves them out of the run's own command. With no arguments key, both are false.
	NoArguments bool

	settled bool // by the admin, whom no later layer overrules
}

// Recording returns what is logged besides traffic.
func (p *Policy) Recording() Recording { return p.recording }

func (f *fileLoader) readRecording(b *hclfile.Block) {
	r := &f.policy.recording
	if v := b.Get("arguments"); v.Present() {
		admin := f.at(v.Line).Layer == Admin
		if wanted := v.Bool(); admin || !r.settled {
			r.Arguments, r.NoArguments, r.settled = wanted, !wanted, admin
		}
	}
	for _, item := range b.Get("record").List() {
		switch item.Text {
		case "exec":
			r.Exec = true
		case "file":
			r.File = true
		default:
			f.Fail(item.Line, fmt.Sprintf("%.100q can't be recorded; %s", item.Text, hclfile.Suggest(item.Text, []string{"exec", "file"})))
		}
	}
}
