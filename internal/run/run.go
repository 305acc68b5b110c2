// Package run wires a policy, a log, the proxy and a sandbox into one run.
package run

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/dnsfilter"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/run/expose"
	"github.com/postern/postern/internal/util/peer"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy"
	"github.com/postern/postern/sandbox"
)

// Failed is the exit status when postern itself fails.
const Failed = 125

const dnsPort = 53

// Options are the flags of run and serve.
type Options struct {
	project.Flags
	Posture Posture
	Expose  []string
	// ExposeTo names the other users who may connect to the exposed ports.
	ExposeTo []string
	Review   ReviewOptions
	Trust    bool
	Log      string
	Quiet    bool
	Logger   hclog.Logger
}

// Run runs a command in a sandbox, and returns the status to exit with.
func Run(o Options, args []string) (int, error) {
	if errNoSandbox != nil {
		return Failed, errNoSandbox
	}
	// The kernel makes the namespaces while the policy is read.
	box, err := o.newSandbox()
	if err != nil {
		return Failed, err
	}
	defer box.Close()
	s, err := prepareRun(o)
	if err != nil {
		return Failed, err
	}
	s.args, s.box = args, box
	exposed, err := s.listenForInside()
	if err != nil {
		return Failed, err
	}
	defer exposed.Close()
	names := &dnsfilter.Filter{Policy: s.currentPolicy, Record: s.record, Program: box.Program}
	door, err := s.newProxy(names, box.Program)
	if err != nil {
		return Failed, err
	}
	layout, err := s.layout()
	if err == nil {
		err = s.checkPosture(&layout)
	}
	if err != nil {
		return Failed, err
	}
	duties, err := s.prepareDuties(&layout)
	defer duties.close()
	if err != nil {
		return Failed, err
	}
	furnished, err := s.furnish(&layout, append(door.CA(), s.policy.Upstream().Roots...))
	if err == nil {
		err = s.fitPosture(&layout, &furnished)
	}
	if err == nil {
		err = duties.build(&layout)
	}
	if err != nil {
		return Failed, err
	}
	signIns := s.prepareSignIns(&furnished)
	defer signIns.close()
	inside, err := box.Build(layout)
	if err != nil {
		return Failed, err
	}

	command := sandbox.Command{Dir: s.project.Dir, Env: s.environment(inside.Proxy.Addr(), furnished.env)}
	for _, arg := range args {
		command.Args = append(command.Args, s.mask(arg))
	}
	if err := s.begin(audit.Event{Command: s.loggedCommand(command.Args), Posture: string(s.Posture), Landlock: inside.LandlockABI, Grants: s.sandboxGrants()}); err != nil {
		return Failed, err
	}
	// Without this, a closed stderr would end the run at its first notice.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	// These can't wait: the command may take the screen.
	for _, note := range slices.Concat(furnished.notes, duties.notes(), s.warnings(inside)) {
		fmt.Fprintf(os.Stderr, "postern: %s\n", note)
	}
	s.serve(inside, door, names)
	exposed.Serve(inside.Dial, s.record)
	signIns.serve(inside)
	stopSSH := s.serveSSH(inside)
	s.takeOrders()

	status := Failed
	if err = duties.start(&command); err == nil {
		status, err = box.Run(command)
	}
	if e, ok := errors.AsType[*sandbox.StartError](err); ok {
		status, err = e.Status, explainStartError(e, args[0])
	} else if err != nil {
		status = Failed
		err = errors.Join(err, box.Close())
	} else {
		duties.exited(status)
	}
	s.stopOrders()
	if endErr := duties.end(); endErr != nil {
		status, err = Failed, errors.Join(err, endErr)
	}
	exposed.Close()
	signIns.close()
	stopSSH()
	if inside.DNSPackets != nil {
		inside.DNSPackets.Close()
	}
	inside.DNSStream.Close()
	err = errors.Join(err, door.Close())
	if endErr := s.end(status); endErr != nil {
		return Failed, errors.Join(err, endErr)
	}
	return status, err
}

func prepareRun(o Options) (*session, error) {
	s, err := load(o)
	if err != nil {
		return nil, err
	}
	if err := s.project.CheckRoot(); err != nil {
		return nil, err
	}
	if err := s.checkOwnFiles(); err != nil {
		return nil, err
	}
	s.reloading.exposed = func(doc policy.Document) bool { return s.project.Exposed(doc, s.writable) }
	if err := s.project.CheckTrust(s.policy, o.Flags, s.reloading.exposed, o.Trust); err != nil {
		return nil, err
	}
	if err := s.prepare(); err != nil {
		return nil, err
	}
	return s, s.project.MakeSandboxState()
}

func (s *session) serve(inside *sandbox.Inside, door *proxy.Proxy, names *dnsfilter.Filter) {
	background := func(name string, serve func() error) {
		go func() { s.Logger.Debug("stopped listening", "door", name, "error", serve()) }()
	}
	if inside.DNSPackets != nil {
		background("dns/udp", func() error { return names.ServePackets(inside.DNSPackets) })
	}
	background("dns/tcp", func() error { return names.ServeStream(inside.DNSStream) })
	background("proxy", func() error { return door.Serve(inside.Proxy) })
	background("socket", func() error { return door.Serve(inside.Socket) })
	direct := func(l net.Listener) { background("direct", func() error { return door.ServeDirect(l) }) }
	for _, l := range inside.CatchAll {
		direct(l)
	}
	if len(inside.CatchAll) == 0 {
		s.reloading.follow = s.serveNamedPorts(inside, direct).follow
	} else {
		s.reloading.follow = serveLocalPorts(inside, direct).follow
	}
}

// listenForInside takes the host's ports for --expose.
func (s *session) listenForInside() (*expose.Server, error) {
	var ports []expose.Port
	for _, text := range s.Expose {
		p, err := expose.ParsePort(text)
		if err != nil {
			return nil, err
		}
		if err := s.policy.CheckExpose(p.Host); err != nil {
			return nil, err
		}
		if p.Inside == dnsPort || slices.ContainsFunc(s.policy.LocalTargets(), func(t policy.Target) bool { return t.Port == p.Inside }) {
			return nil, fmt.Errorf("port %d inside can't be exposed: postern has it, for DNS or for a localhost rule", p.Inside)
		}
		if !slices.Contains(ports, p) {
			ports = append(ports, p)
		}
	}
	for _, user := range s.ExposeTo {
		if err := s.policy.CheckExposeTo(user); err != nil {
			return nil, err
		}
	}
	users, err := peer.ParseUsers(s.ExposeTo)
	if err != nil {
		return nil, fmt.Errorf("--expose-to: %w", err)
	}
	return expose.Listen(ports, users)
}

// sandboxGrants lists what the policy and the flags give the sandbox of the host.
func (s *session) sandboxGrants() []string {
	grants := s.policy.SandboxGrants()
	for _, port := range s.Expose {
		grants = append(grants, "expose "+port)
	}
	for _, user := range s.ExposeTo {
		grants = append(grants, "expose-to "+user)
	}
	return grants
}

// warnings tell of what would otherwise be a puzzle, or a danger.
func (s *session) warnings(inside *sandbox.Inside) []string {
	lines := slices.Concat(explain.Caps(s.policy.Dropped()), explain.SocketWarnings(s.policy), s.modeWarning())
	if unused := s.project.UnusedPolicy(); unused != "" && s.Policy == "" {
		lines = append(lines, fmt.Sprintf("%s is not used: the workspace is %s", s.project.Show(unused), s.project.Root))
	}
	if owner := foreignOwner(s.project.Root); owner != 0 {
		lines = append(lines, fmt.Sprintf("the workspace belongs to user %d, and inside root has no power over others' files; run postern as that user", owner))
	}
	if len(inside.CatchAll) == 0 {
		lines = append(lines, noCatchAll)
	}
	if inside.LandlockABI == 1 {
		lines = append(lines, "this kernel's Landlock forbids renaming a file into another directory; Linux 5.19 mends that")
	}
	return lines
}

// modeWarning is shown in spite of --quiet: a mode that was left on, or a bundle that has expired, must not go unnoticed.
func (s *session) modeWarning() []string {
	lines := s.bundleWarnings()
	if mode, at := s.policy.Mode(); mode == policy.MonitorMode {
		lines = append(lines, fmt.Sprintf("monitor mode (%s): what no rule matches is logged, and goes out", at))
	}
	return lines
}

// explainStartError points out a command that exists, but only outside.
func explainStartError(e *sandbox.StartError, name string) error {
	path, err := exec.LookPath(name)
	if err != nil || !strings.HasSuffix(e.Message, "not found") {
		return e
	}
	if target, err := realPath(path); err == nil {
		path = target
	}
	return fmt.Errorf("%w inside the sandbox\n  it is at %s; add its directory to read in the policy's filesystem block", e, path)
}
