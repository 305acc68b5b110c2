package run

import (
	"cmp"
	"errors"
	"net"
	"os"
	"path/filepath"

	"github.com/postern/postern/internal/run/containers"
	"github.com/postern/postern/internal/run/provision"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/storage"
	"github.com/postern/postern/sandbox"
)

// addContainers prepares the sandbox for a container engine, if the policy or the flag asks for one.
func (r *runner) addContainers(plan *provision.Plan) error {
	switch {
	case r.settings.Containers == nil:
		return nil
	case !r.opts.Posture.hasNamespaces():
		return errors.New("the landlock posture can't run containers, as they need namespaces; use the full posture")
	case os.Geteuid() == 0:
		return errors.New("root can't have containers inside the sandbox, where they could change the kernel's settings " +
			"and read root's files in /etc\n  run postern as another user")
	}
	programs, err := containers.FindPrograms(withoutSilentMounts(os.Getenv("PATH")))
	r.layout.Engine, r.serveContainers = true, func(inside *sandbox.Inside, limits sandbox.Limits) { r.serveEngine(inside, limits, programs) }
	plan.Add(provision.Plan{Env: containers.ClientVariables()})
	if r.Initial.Recording().Exec || len(r.settings.Commands) > 0 {
		plan.Warnings = append(plan.Warnings, "programs in containers are not recorded, and the policy's commands don't apply to them")
	}
	return err
}

func (r *runner) serveEngine(inside *sandbox.Inside, limits sandbox.Limits, programs containers.Programs) {
	host := provision.Host{Writable: r.Writable, Environ: os.Environ()}.Own()
	c := containers.Config{
		Sandbox: r.box, Inside: inside, Programs: programs, Tasks: limits.Tasks, Mask: r.Mask, Tell: r.Tell, Inform: r.Inform, Logger: r.Logger,
		Stores: filepath.Join(r.Project.State(), storage.ContainersName), Ephemeral: r.settings.Filesystem.EphemeralHome,
		ServeNetwork: func(direct net.Listener, dns net.PacketConn) {
			go func() { r.Logger.Debug("stopped listening", "for", "containers", "error", r.proxy.ServeDirect(direct)) }()
			go func() {
				r.Logger.Debug("stopped listening", "for", "containers' dns", "error", r.dns.ServePackets(dns))
			}()
		},
	}
	// Where the sandbox can write, a link could lead to any file of the user's.
	if dir := filepath.Join(cmp.Or(host.Getenv("XDG_CONFIG_HOME"), filepath.Join(r.Project.Home, ".config")), "containers"); !fspath.InReach(dir, r.Writable) {
		c.UserSettings = dir
	}
	for _, dir := range append([]string{r.layout.Home}, r.layout.Write...) {
		if dir, err := fspath.Real(dir); err == nil {
			c.Writable = append(c.Writable, dir)
		}
	}
	r.DeferErr("containers", containers.Serve(c).Close)
}
