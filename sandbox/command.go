package sandbox

import (
	"os"
	"time"
)

// A Command is what runs inside.
type Command struct {
	Args []string // Args[0] is looked up inside, on Env's PATH
	Env  []string // the whole environment
	Dir  string

	Limits Limits
	// Heartbeat has its modification time set every HeartbeatInterval while anything can run
	// inside. After a crash, that tells when the sandbox ended. It may be nil.
	Heartbeat *os.File
}

// HeartbeatInterval is the time between two changes of Command.Heartbeat.
const HeartbeatInterval = 200 * time.Millisecond

// A StartError says that the command could not be executed.
type StartError struct {
	Status  int // as a shell would give: 127 if it was not found, else 126
	Message string
}

func (e *StartError) Error() string { return e.Message }

// Limits bind a command and all that it starts, from its first instruction. Zero is no limit.
type Limits struct {
	// Data is RLIMIT_DATA: the bytes of private, writable memory that each process may map.
	Data int64
	// Tasks is about how many processes and threads RLIMIT_NPROC leaves the command. It does not bind the machine's root.
	Tasks int
	// Cgroup is a cgroup.procs file, open for writing, that the command is put in.
	Cgroup *os.File
	// After Time, every process gets SIGTERM, and five seconds later SIGKILL. Run then returns 124.
	Time time.Duration
	// TimeUp is called when Time is over. It may be nil.
	TimeUp func()
}

// An Exec is a process's attempt to run a program. Its paths are those inside.
type Exec struct {
	PID  int // as the sandbox numbers it
	Dir  string
	Path string // as it was asked for, made absolute
	// Links are where Path leads by symbolic links, if anywhere else. The last is the file itself.
	Links []string
	Args  []string // the first is the caller's choice, and need not name the program
	// Interpreters are the commands that the kernel runs for a script, once by each name of their programs.
	Interpreters [][]string
	// Err says why the program is not known, as when the caller's own file is not readable.
	Err error
}
