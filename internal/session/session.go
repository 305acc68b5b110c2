// Package session has what postern run and postern serve share: the policy and its
// reloads, the audit log, approvals, the control socket, the credential broker, and
// the wiring of a proxy and its DNS filter.
//
// A command embeds a Session and adds its own parts. It calls, in this order:
//
//	New         makes an empty session
//	Load        finds the project and reads the policy
//	CheckTrust  refuses a policy or a secret source that a sandbox could have changed
//	Prepare     makes the broker and the approval queue
//	NewProxy    makes a proxy
//	OpenLog     writes the log's first record
//	Start       watches the policy's files and opens the control socket
//	Close       undoes all of that, however far the command got
//
// The command pushes its own clean-up steps with Defer, on the stack that Close runs.
package session

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/internal/logs/throttle"
	"github.com/postern/postern/internal/rules/describe"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/session/approval"
	"github.com/postern/postern/internal/session/control"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/internal/workspace/protect"
	"github.com/postern/postern/policy"
)

// Failed is the exit status when postern itself fails.
const Failed = 125

// Options are the flags that run and serve share.
type Options struct {
	project.Flags
	Trust  bool   // Trust accepts the policy files as they are, for this session only.
	Log    string // Log is the audit log's path. If it is empty, the log goes in the state directory.
	Quiet  bool   // Quiet keeps blocks and other routine notices off stderr.
	Logger hclog.Logger
}

// A Session is one execution of postern run or postern serve. Its exported fields may
// be changed only before Start, and its set-up methods are for one goroutine.
type Session struct {
	Options
	// ID names the session in the log and on the control socket.
	ID string
	// MemoryLimit is the Go runtime's memory limit unless GOMEMLIMIT is set.
	MemoryLimit int64
	// Live are the further requests that the control socket answers.
	Live control.Ops
	// Describe, if not nil, adds to the status that the control socket reports.
	Describe func(*control.Status)
	// Sandbox, if not nil, lets a reload bring new and changed credentials.
	Sandbox *Sandbox

	// Load sets these.
	Project  *project.Project
	Initial  *policy.Policy // Initial is the policy at start-up. Current returns the one in force.
	Writable []string       // Writable are the host's paths that a sandbox can change.

	// CheckTrust sets these.
	Exposed func(policy.Document) bool // Exposed reports whether a sandbox may have written a policy file.
	Places  secret.Places              // Places is how secret sources are reached.

	// Prepare sets these.
	Broker    *broker.Broker
	Questions *approval.Queue

	current       atomic.Pointer[policy.Policy]
	stamps        map[string]platform.Stamp // the state of the policy's files before they were read
	reloads       reloads
	brokerConfig  broker.Config
	upstreamHosts []string // the corporate proxies that postern goes through
	passwords     *strings.Replacer
	secrets       atomic.Pointer[func() policySecrets]
	secretUses    atomic.Pointer[[]project.SecretUse]

	log              *throttle.Log
	logPath          string
	notices          *notices
	observers        []func(audit.Event, error)
	events, requests atomic.Int64 // counted since tuneGC last looked

	cleanups []cleanup
	status   int // the exit status, while Close runs
}

// A cleanup is one step on the clean-up stack.
type cleanup struct {
	name string
	run  func() error
}

// New returns a session that has read nothing yet.
func New(o Options) *Session {
	postponeGC()
	return &Session{Options: o, ID: audit.NewRunID(), MemoryLimit: defaultMemoryLimit}
}

// Load finds the project of the current directory and reads its policy.
func (s *Session) Load() (err error) {
	if s.Project, err = project.Find(); err != nil {
		return err
	}
	// Recovery comes first, because a run that was killed may have left a postern.hcl behind.
	if err := protect.Recover(GuardHost(s.Project, os.Stderr)); err != nil {
		return err
	}
	began := time.Now()
	s.stamps = stampAll(s.Project.Watched(s.Flags, nil))
	if s.Initial, err = s.Project.Load(s.Flags); err != nil {
		return err
	}
	s.current.Store(s.Initial)
	s.stampLists(began)
	for _, doc := range s.Initial.Documents() {
		s.Logger.Debug("policy file loaded", "layer", doc.Layer, "path", doc.Path)
	}
	if s.Log != "" {
		s.Log = s.Project.Abs(s.Log)
		if err := s.Initial.CheckRun(policy.RunOptions{Log: s.Log}); err != nil {
			return err
		}
	}
	s.Writable, err = s.Project.Writable(s.Initial)
	return err
}

// CheckTrust returns an error if the policy has an exposed file that the user has not
// trusted, or a secret source that a sandbox could change. Reloads use exposed too.
func (s *Session) CheckTrust(exposed func(policy.Document) bool) (err error) {
	s.Exposed = exposed
	if err := s.Project.CheckTrust(s.Initial, s.Flags, exposed, s.Trust); err != nil {
		return err
	}
	s.Places, err = CheckSources(s.Project, s.Initial, s.Writable)
	s.Places.Logger = s.Logger.Named("secret")
	return err
}

// Prepare makes the broker and the approval queue. Every broker of the session gets
// the token store and the seed in shared, whose other fields are ignored.
func (s *Session) Prepare(shared broker.Config) error {
	s.brokerConfig = shared
	s.Broker = s.NewBroker("", s.Initial, s.Record)
	s.Questions = s.newQueue()
	s.noteSecrets(s.Initial)
	return s.findPasswords()
}

// Current returns the policy in force.
func (s *Session) Current() *policy.Policy { return s.current.Load() }

// Start begins the background work: it watches the policy's files, refreshes signed
// bundles, manages memory, and serves the control socket that postern approve uses.
// The caller passes stop to Defer, at the point that suits its other clean-up steps.
func (s *Session) Start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	go s.watchFiles(ctx)
	go s.tuneGC(ctx)
	go s.guardMemory(ctx)
	go s.refreshBundles(ctx)
	s.serveAnswers()
	stopControl, err := control.In(s.Project.StateDir).Serve(s.ID, control.Handler{
		Status: func() control.Status {
			mode, _ := s.Current().Mode()
			status := control.Status{Run: s.ID, Workspace: s.Project.Root, Log: s.logPath, Mode: mode, Questions: s.Questions.Questions()}
			if s.Describe != nil {
				s.Describe(&status)
			}
			return status
		},
		Live:   s.Live,
		Answer: s.Questions.Answer,
		Reload: func() []string { return s.reload("asked on the control socket") },
		Policy: func() []describe.Entry { return describe.Of(s.Current(), s.Project.Show) },
	})
	if err != nil {
		// The session goes on. Its questions time out, which refuses them.
		s.Tell(fmt.Sprintf("postern approve and the page can't reach this run: %v", err))
		stopControl = func() {}
	}
	return func() {
		cancel()
		stopControl()
		s.Questions.Close()
		defer s.HoldReloads()()
		s.reloads.stopped = true
	}
}

// Go runs work in a goroutine. Close cancels its context and waits for it to return.
func (s *Session) Go(name string, work func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var done sync.WaitGroup
	done.Go(func() { work(ctx) })
	s.Defer(name, func() {
		cancel()
		done.Wait()
	})
}

// Defer pushes a step on the clean-up stack. The name is for the debug output.
func (s *Session) Defer(name string, step func()) {
	s.DeferErr(name, func() error {
		step()
		return nil
	})
}

// DeferErr is Defer for a step whose failure makes the whole session fail.
func (s *Session) DeferErr(name string, step func() error) {
	s.cleanups = append(s.cleanups, cleanup{name, step})
}

// Close runs the clean-up steps, newest first. A step that was pushed after OpenLog
// can still record events. Close takes the command's exit status and error and returns
// the final ones: if a step fails, the status is Failed and the other steps still run.
func (s *Session) Close(status int, err error) (int, error) {
	s.status = status
	for _, step := range slices.Backward(s.cleanups) {
		s.Logger.Debug("cleaning up", "step", step.name)
		if stepErr := step.run(); stepErr != nil {
			s.status, err = Failed, errors.Join(err, stepErr)
		}
	}
	s.cleanups = nil
	return s.status, err
}
