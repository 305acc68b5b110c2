// Package run is postern run: one command in a sandbox whose only way out is the proxy.
//
// It adds the sandbox to a session. run.go has the whole sequence from start-up to exit.
// layout.go turns the policy into the sandbox's view of the host, provision.go adds what
// the user's tools need there, network.go serves the sandbox's sockets, and guard.go,
// review.go and their like each add work that goes on beside the command.
package run

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/dnsfilter"
	"github.com/postern/postern/internal/agent/settings"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/run/expose"
	"github.com/postern/postern/internal/run/gitenv"
	"github.com/postern/postern/internal/run/provision"
	"github.com/postern/postern/internal/run/signin"
	"github.com/postern/postern/internal/session"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/protect"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy"
	"github.com/postern/postern/sandbox"
)

// exportGrace is how long the exporters get at the end. It is short because a person is
// waiting, and the next run sends what is left.
const exportGrace = time.Second

// Options are the flags of postern run.
type Options struct {
	session.Options
	Posture  Posture
	Expose   []string // Expose are the ports to publish on the host, as expose.ParsePorts reads them, or "auto".
	ExposeTo []string // ExposeTo are the other users who may connect to those ports.
	Review   ReviewOptions
}

// A runner is a session with a sandbox and a command.
type runner struct {
	*session.Session
	opts     Options
	settings policy.Settings // those of the initial policy; nothing may change them
	args     []string
	box      *sandbox.Sandbox
	layout   sandbox.Layout // what the sandbox sees of the host
	plan     provision.Plan // what the user's tools need in it
	home     *settings.Home
	signIns  *signin.Server // nil unless a sign-in can call back into the sandbox
	screen   *screen        // nil unless the command has a terminal of postern's own
	// onStart are called in order just before the command starts, with the log open.
	// A step that one of them defers runs once the sandbox is empty, and can still log.
	onStart []func(*sandbox.Command) error

	proxy   *proxy.Proxy
	dns     *dnsfilter.Filter
	local   *loopback
	exposer *expose.Server

	serveContainers func(*sandbox.Inside, sandbox.Limits) // nil unless the run has a container engine

	// HoldReloads guards these three.
	shares      []share
	shareGuards []*protect.Guard
	takesShares bool // The guards have started, and have not ended.

	userGit   func() gitenv.HostSettings // the user's own git settings
	shadows   shadows
	guardHost protect.Host
	guard     atomic.Pointer[protect.Guard] // nil until the command starts
	masked    atomic.Pointer[[]string]      // the files that the guard masks
	shimStore string                        // the host directory that is mounted at shimDir, or ""
	git       gitenv.Config
	gitPlan   provision.Plan // git's part of plan, which the guard's goroutine may read
}

// Run runs a command in a sandbox, and returns the status to exit with.
func Run(o Options, args []string) (int, error) {
	r := &runner{Session: session.New(o.Options), opts: o, args: args}
	return r.Close(r.run())
}

func (r *runner) run() (status int, err error) {
	// The sandbox comes first, so that the kernel makes its namespaces while the policy is read.
	if r.box, err = newSandbox(r.opts); err != nil {
		return session.Failed, err
	}
	r.Defer("sandbox", func() { r.box.Close() })
	for _, step := range []func() error{
		r.load, r.checkOwnFiles, r.trustPolicy, r.newNetwork, r.policyLayout, r.checkPosture,
		r.snapshotHistory, r.holdChanges, r.connectGuard, r.provision, r.addDevices, r.reportSilentMounts,
		r.guardWorkspace, r.guardShares, r.importConversations, r.watchPrograms, r.limitResources, r.reportStrays, r.openTerminal,
	} {
		if err := step(); err != nil {
			return session.Failed, err
		}
	}
	command, err := r.start()
	if err == nil {
		if r.Logger.IsDebug() {
			r.Logger.Debug("starting the command", "program", r.RedactCommand(command.Args[:1])[0], "dir", command.Dir)
		}
		status, err = r.runCommand(command)
	}
	if e, ok := errors.AsType[*sandbox.StartError](err); ok {
		return e.Status, explainStartError(e, r.args[0])
	} else if err != nil {
		// The clean-up steps rely on there being no process left inside.
		return session.Failed, errors.Join(err, r.box.Close())
	}
	r.Logger.Debug("the command ended", "status", status)
	if status != 0 {
		r.explainUngrantedPath()
		r.explainForeignABI(status)
		r.explainInnerSandbox()
	}
	return status, nil
}

// load reads the policy, and keeps its settings because each call of Settings copies them.
func (r *runner) load() (err error) {
	if err = r.Load(); err == nil {
		r.settings = r.Initial.Settings()
	}
	return err
}

// trustPolicy refuses a policy that a sandbox could have changed, and prepares the session with any other.
func (r *runner) trustPolicy() error {
	if err := r.CheckTrust(func(doc policy.Document) bool { return r.Project.Exposed(doc, r.Writable) }); err != nil {
		return err
	}
	if err := r.Prepare(broker.Config{ShareLogins: true}); err != nil {
		return err
	}
	return r.Project.MakeSandboxState()
}

// start builds the sandbox, opens the log, starts every server, and returns the command to run.
func (r *runner) start() (command sandbox.Command, err error) {
	inside, err := r.box.Build(r.layout)
	if err != nil {
		return command, err
	}
	r.Logger.Debug("sandbox started", "posture", r.opts.Posture, "landlock_abi", inside.LandlockABI, "workspace", r.Project.Root)

	command.Dir, command.Env = r.Project.Dir, r.environment(inside.Proxy.Addr(), r.plan.Env)
	for _, arg := range r.args {
		command.Args = append(command.Args, r.Mask(arg))
	}
	first := r.firstEvent(command.Args, inside)
	if err := r.OpenLog(first, exportGrace); err != nil {
		return command, err
	}
	// Without this, a closed stderr would end the run at its first notice.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	r.informNow(append(r.plan.Notes, r.notes(inside)...)...)
	printNow(r.warnings()...)
	r.serveSignIns(inside)
	r.serveNetwork(inside)
	r.serveSSH(inside)
	r.serveLive(inside, first)
	r.followCredentials(command)
	r.serveShares()
	stop := r.Start()
	for i := 0; i < len(r.onStart) && err == nil; i++ {
		err = r.onStart[i](&command)
	}
	// This comes after the guard has started, so that the engine has ended before the guard's last look.
	if r.serveContainers != nil {
		r.serveContainers(inside, command.Limits)
	}
	// This is pushed last, so that reloads have stopped before the guard puts files back.
	r.Defer("reloads and approvals", stop)
	return command, err
}

// printNow writes to stderr at once. Session.Tell would hold the line back while the command has the screen.
func printNow(lines ...string) {
	for _, line := range lines {
		fmt.Fprintf(os.Stderr, "postern: %s\n", line)
	}
}

// informNow is printNow for what --quiet silences: see Session.Inform.
func (r *runner) informNow(lines ...string) {
	if !r.Quiet {
		printNow(lines...)
	}
}

// firstEvent describes the run for the log, with all that the policy and the flags grant it on the host.
func (r *runner) firstEvent(args []string, inside *sandbox.Inside) audit.Event {
	if r.Initial.Recording().NoArguments {
		args = args[:1]
	}
	e := audit.Event{Command: r.RedactCommand(args), Posture: string(r.opts.Posture), Landlock: inside.LandlockABI}
	_, e.Grants = r.Initial.Grants()
	for _, port := range r.opts.Expose {
		e.Grants = append(e.Grants, "expose "+port)
	}
	for _, user := range r.opts.ExposeTo {
		e.Grants = append(e.Grants, "expose-to "+user)
	}
	return e
}

// warnings returns the ways in which the boundary is weaker than the user may think.
func (r *runner) warnings() []string {
	lines := slices.Concat(r.plan.Warnings, explain.SocketWarnings(r.Initial), r.Warnings())
	if unused := r.Project.UnusedPolicy(); unused != "" && r.Policy == "" {
		lines = append(lines, fmt.Sprintf("%s is not used: the workspace is %s", r.Project.Show(unused), r.Project.Root))
	}
	return lines
}

// notes returns what would otherwise puzzle the user.
func (r *runner) notes(inside *sandbox.Inside) []string {
	lines := explain.Caps(r.settings.Dropped)
	if owner := foreignOwner(r.Project.Root); owner != 0 {
		lines = append(lines, fmt.Sprintf("the workspace belongs to user %d, and inside root has no power over others' files; run postern as that user", owner))
	}
	if len(inside.CatchAll) == 0 {
		lines = append(lines, "this kernel lacks nftables tproxy, so clients that ignore HTTP_PROXY reach only the ports that the policy names, "+
			"and servers inside can't listen on those\n  to mend that: sudo modprobe nft_tproxy")
	}
	if inside.LandlockABI == 1 {
		lines = append(lines, "this kernel's Landlock forbids renaming a file into another directory; Linux 5.19 mends that")
	}
	return lines
}

// explainStartError adds a remedy if the command exists on the host but not in the sandbox.
func explainStartError(e *sandbox.StartError, name string) error {
	if strings.Contains(name, "/") {
		name, _ = filepath.Abs(name)
	}
	path, found := environ.LookPath(os.Environ(), name)
	if !found || !e.NotFound {
		return e
	}
	if target, err := fspath.Real(path); err == nil {
		path = target
	}
	return fmt.Errorf("%w inside the sandbox\n  it is at %s; add its directory to read in the policy's filesystem block", e, path)
}
