package policy

import (
	"fmt"

	"github.com/postern/postern/policy/internal/hclfile"
)

// Recording says which events besides traffic are logged, as the audit blocks set it.
type Recording struct {
	Exec, File bool
	// ExecRequired is true if the admin's limit forbids a run whose programs can't be recorded.
	ExecRequired bool
	// Arguments puts programs' arguments in exec events.
	Arguments bool
	// NoArguments leaves arguments out of every event, including the run's own command. If the policy has no
	// arguments key, both fields are false.
	NoArguments bool

	setByAdmin bool // setByAdmin stops later layers from changing the two fields above.
}

// Recording returns what is logged besides traffic.
func (p *Policy) Recording() Recording { return p.recording }

func (f *fileLoader) readRecording(b *hclfile.Block) {
	r := &f.policy.recording
	if v := b.Get("arguments"); v.Present() {
		admin := f.at(v.Line).Layer == Admin
		if wanted := v.Bool(); admin || !r.setByAdmin {
			r.Arguments, r.NoArguments, r.setByAdmin = wanted, !wanted, admin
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
