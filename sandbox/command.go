package sandbox

import (
	"os"
	"time"
)

// A Command is the program that runs in a sandbox.
type Command struct {
	Args []string // Args[0] is looked up inside the sandbox, on Env's PATH
	Env  []string // the whole environment; nothing is inherited
	Dir  string

	Limits Limits
	// Heartbeat, if not nil, is a file whose modification time is updated every
	// HeartbeatInterval while the sandbox is alive. After a crash it tells when the sandbox ended.
	Heartbeat *os.File
}

// HeartbeatInterval is the time between two updates of Command.Heartbeat.
const HeartbeatInterval = 200 * time.Millisecond

// A StartError says that the command could not be executed.
type StartError struct {
	Status  int // as a shell would give: 127 if it was not found, otherwise 126
	Message string
	// NotFound says that the sandbox has no such program. It is false if only the program's interpreter is missing.
	NotFound bool
}

func (e *StartError) Error() string { return e.Message }

// Limits are resource limits for a command and its descendants. They apply from the
// command's first instruction. A zero field sets no resource limit.
type Limits struct {
	// Data is how many bytes of private, writable memory each process may map (RLIMIT_DATA).
	Data int64
	// Tasks is roughly how many processes and threads the command may have
	// (RLIMIT_NPROC). The kernel does not enforce it for the host's root user.
	Tasks int
	// Cgroup is the cgroup.procs file, open for writing, of a cgroup that the command joins.
	Cgroup *os.File
	// After Time, every process gets SIGTERM, and five seconds later SIGKILL. Run then returns 124.
	Time time.Duration
	// TimeUp, if not nil, is called when Time has passed.
	TimeUp func()
}

// An Exec is a process's attempt to run a program. Its paths and PID are as seen inside the sandbox.
type Exec struct {
	PID  int
	Dir  string
	Path string // the path that the process asked for, made absolute
	// Links are the further paths that Path leads through if it is a symbolic link.
	// The last one is the file itself.
	Links []string
	Args  []string // the process chooses Args[0] freely, so it need not name the program
	// Interpreters are the commands that the kernel runs if the program is a script. An
	// interpreter that is reached through symbolic links is listed once under each name.
	Interpreters [][]string
	// Err says why the program could not be identified, for example because it is not readable.
	Err error
}
