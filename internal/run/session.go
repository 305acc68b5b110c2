package run

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker"
	"github.com/postern/postern/dnsfilter"
	"github.com/postern/postern/internal/logs/logdir"
	"github.com/postern/postern/internal/logs/throttle"
	"github.com/postern/postern/internal/rules/describe"
	"github.com/postern/postern/internal/session/approval"
	"github.com/postern/postern/internal/session/control"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/internal/workspace/protect"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy"
	"github.com/postern/postern/sandbox"
)

// A session is what run and serve have in common: a policy, its secrets and a log.
type session struct {
	Options
	id       string
	args     []string         // the command, for run
	box      *sandbox.Sandbox // for run
	project  *project.Project
	policy   *policy.Policy   // as it was at the start
	stamps   map[string]stamp // of its files, from before they were read
	writable []string         // what the sandbox can change on the host

	guard     atomic.Pointer[protect.Guard] // nil until the command starts, and if nothing is guarded
	shimStore string                        // the host's side of shimDir; empty if the run has none
	gitInside *gitSetup
	hasPushed atomic.Bool

	environ []string // for secret sources
	company companyProxy
	secrets func() policySecrets
	shared  shared
	broker  *broker.Broker
	log     *audit.Writer
	counted *throttle.Log // before log
	logPath string
	notices *notices
	door    *proxy.Proxy // nil for a gateway, whose clients have one each
	// observe gets every event, and the error from logging it. It may be nil.
	observe func(*audit.Event, error)

	events, requests atomic.Int64 // since governMemory last looked

	current    atomic.Pointer[policy.Policy]
	reloading  reloading
	questions  *approval.Queue
	stopOrders func()
	stopExport func()
}

func load(o Options) (*session, error) {
	s := &session{Options: o, id: audit.NewRunID()}
	var err error
	if s.project, err = project.Find(); err != nil {
		return nil, err
	}
	// First, as such a run may have left a postern.hcl.
	if err := protect.Recover(GuardHost(s.project, os.Stderr)); err != nil {
		return nil, err
	}
	began := time.Now()
	s.stamps = stampAll(s.project.Watched(o.Flags, nil))
	if s.policy, err = s.project.Load(o.Flags); err != nil {
		return nil, err
	}
	s.current.Store(s.policy)
	s.stampLists(began)
	if o.Log != "" {
		s.Log = s.project.Abs(o.Log)
		if err := s.policy.CheckLog(s.Log); err != nil {
			return nil, err
		}
	}
	s.writable, err = s.project.Writable(s.policy)
	return s, err
}

// prepare acts on a policy that has been found trustworthy.
func (s *session) prepare() error {
	s.environ = sourceEnvironment(s.project, s.policy, s.writable)
	if err := checkSources(s.policy, s.writable, s.environ); err != nil {
		return err
	}
	if err := s.openShared(); err != nil {
		return err
	}
	s.broker = s.newBroker(s.policy, s.record)
	s.questions, s.secrets = s.newQueue(), sync.OnceValue(s.readPolicySecrets)
	return s.findCompanyProxy()
}

func (s *session) currentPolicy() *policy.Policy { return s.current.Load() }

// proxyConfig is what every proxy of the session has.
func (s *session) proxyConfig() proxy.Config {
	return proxy.Config{
		Policy: s.currentPolicy, Record: s.record, Environ: s.environ, Logger: s.Logger,
		Ask: s.questions.Ask, Reserved: control.In(s.project.StateDir).Reserved,
	}
}

// newProxy returns a sandbox's.
func (s *session) newProxy(names *dnsfilter.Filter, program func(net.Addr) string) (door *proxy.Proxy, err error) {
	config := s.proxyConfig()
	config.Broker, config.Desk, config.Names, config.Program = s.broker, s.newDesk(), names, program
	s.door, err = proxy.New(config)
	return s.door, err
}

// begin opens the log and writes its first record.
func (s *session) begin(e audit.Event) error {
	if err := s.policy.CheckPosture(e.Posture); err != nil {
		return err
	}
	path := s.Log
	if path == "" {
		if err := os.MkdirAll(s.project.LogDir(), 0o700); err != nil {
			return fmt.Errorf("can't write the log: %w", err)
		}
		path = logdir.NewPath(s.project.LogDir(), s.id)
	}
	e.Kind, e.Phase, e.Workspace, e.Policy = audit.Run, audit.Start, s.project.Root, s.policy.Digest()
	mode, _ := s.policy.Mode()
	e.Mode = string(mode)
	e.Grants = append(s.policy.NetworkGrants(), e.Grants...)
	if len(e.Grants) > 0 {
		// No grant has a NUL in it, so one search for secrets serves them all.
		e.Grants = strings.Split(s.mask(strings.Join(e.Grants, "\x00")), "\x00")
	}
	var err error
	if s.log, err = audit.Open(path, s.id); err == nil {
		_, err = s.log.Write(e)
	}
	if err != nil {
		return fmt.Errorf("can't write the log: %w", err)
	}
	s.counted = throttle.New(s.log.Write)
	s.logPath, s.notices = path, newNotices(os.Stderr, s.Quiet)
	if s.stopExport, err = s.startExport(); err != nil {
		return err
	}
	go logdir.Prune(s.project.LogDir(), s.policy.Retention())
	return nil
}

// takeOrders lets commands reach the run, and follows the policy's files.
func (s *session) takeOrders() {
	ctx, cancel := context.WithCancel(context.Background())
	go s.watchFiles(ctx)
	go s.governMemory(ctx)
	go s.guardMemory(ctx)
	go s.refreshBundles(ctx)
	stopShared := s.followShared()
	stop, err := control.In(s.project.StateDir).Serve(s.id, control.Handler{
		Status: func() control.Status {
			mode, _ := s.currentPolicy().Mode()
			return control.Status{Run: s.id, Workspace: s.project.Root, Log: s.logPath, Mode: mode, Questions: s.questions.Questions()}
		},
		Answer: s.questions.Answer,
		Reload: s.reload,
		Policy: func() []describe.Entry { return describe.Of(s.currentPolicy(), s.project.Show) },
	})
	if err != nil {
		// Questions then time out, which refuses them.
		s.notices.tell(fmt.Sprintf("postern approve and the page can't reach this run: %v", err))
		stop = func() {}
	}
	s.stopOrders = func() {
		cancel()
		stop()
		stopShared()
		s.questions.Close()
		s.reloading.mu.Lock()
		defer s.reloading.mu.Unlock()
		s.reloading.stopped = true
	}
}

func (s *session) record(e audit.Event) (uint64, error) {
	s.company.explain(&e)
	s.redactEvent(&e)
	seq, err := s.counted.Write(s.loggedEvent(e))
	if s.events.Add(1); e.Kind == audit.HTTP {
		s.requests.Add(1)
	}
	if e.Kind == audit.SSH || strings.HasSuffix(e.Path, "/git-receive-pack") {
		s.hasPushed.Store(true)
	}
	if s.Logger.IsDebug() {
		s.Logger.Debug(string(e.Kind), "seq", seq, "decision", e.Decision, "host", e.Host, "port", e.Port, "reason", e.Reason)
	}
	if s.observe != nil {
		s.observe(new(e), err) // a copy, so that e stays off the heap in a run
	}
	s.notices.observe(&e, err)
	return seq, err
}

// end writes the last record and the summary.
func (s *session) end(status int) error {
	// A log that lacks a refusal gets no last record, so that it doesn't verify.
	err := s.counted.Close()
	if err == nil {
		_, err = s.log.Write(audit.Event{Kind: audit.Run, Phase: audit.End, Exit: &status})
	}
	s.stopExport()
	s.notices.close()
	if err = errors.Join(err, s.log.Close()); err != nil {
		return fmt.Errorf("the command ended with status %d, but the log is not whole: %w", status, err)
	}
	return nil
}
