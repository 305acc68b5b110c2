// Package control lets postern's commands talk to the runs that are going on.
//
// Each run listens on a Unix socket in the state directory, which no sandbox
// sees. A connection carries one JSON request and one JSON reply.
package control

import (
	"path/filepath"

	"github.com/postern/postern/internal/rules/describe"
	"github.com/postern/postern/internal/session/approval"
	"github.com/postern/postern/policy"
)

// version guards against a run that an older or newer binary started.
const version = 1

const socketSuffix = ".sock"

// A Dir holds the runs' sockets.
type Dir string

// In returns the Dir of a state directory.
func In(stateDir string) Dir { return Dir(filepath.Join(stateDir, "control")) }

// A Status is what a run says of itself.
type Status struct {
	Run       string
	Workspace string
	Log       string // the file
	Mode      policy.Mode
	Questions []approval.Question // the oldest first
}

// A Reload is how a run took the policy files as they are now.
type Reload struct {
	Run  string
	Done bool // the run has answered
	// Problems are the files that were not taken, and what needs a restart, in words.
	Problems []string
}

type operation string

const (
	opStatus operation = "status"
	opAnswer operation = "answer"
	opReload operation = "reload"
	opPolicy operation = "policy"
)

type request struct {
	V        int
	Op       operation
	Question string          `json:",omitempty"`
	Answer   approval.Answer `json:",omitzero"`
}

type reply struct {
	Error    string           `json:",omitempty"`
	Status   Status           `json:",omitzero"`
	Answered approval.Answer  `json:",omitzero"`
	Problems []string         `json:",omitempty"`
	Policy   []describe.Entry `json:",omitempty"`
}

func (d Dir) socket(run string) string {
	return filepath.Join(string(d), filepath.Base(run)+socketSuffix)
}
