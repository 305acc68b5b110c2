// Package control lets commands such as postern approve talk to running sessions.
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

// version detects a run that was started by a binary with another protocol.
const version = 1

const socketSuffix = ".sock"

// A Dir is the directory that holds the runs' control sockets.
type Dir string

// In returns the Dir of a state directory.
func In(stateDir string) Dir { return Dir(filepath.Join(stateDir, "control")) }

// A Status describes one run.
type Status struct {
	Run       string
	Workspace string
	Log       string // Log is the path of the run's log file.
	Mode      policy.Mode
	Questions []approval.Question // The oldest question is first.
}

// A Reload is the result of asking one run to reload its policy.
type Reload struct {
	Run  string
	Done bool // Done is true if the run answered.
	// Problems says in words which files were refused, and which changes need a restart.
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
