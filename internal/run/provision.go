package run

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/postern/postern/internal/agent/settings"
	"github.com/postern/postern/internal/run/gitenv"
	"github.com/postern/postern/internal/run/provision"
	"github.com/postern/postern/internal/run/system"
	"github.com/postern/postern/internal/run/toolchain"
	"github.com/postern/postern/internal/run/truststore"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/sandbox"
)

// readingTime is how long advice stays in view before an agent may take over the screen.
const readingTime = 3 * time.Second

// provision adds to the layout what the user's tools need inside, and sets r.plan.
func (r *runner) provision() (err error) {
	l, plan := &r.layout, &r.plan
	host := provision.Host{Project: r.Project, Writable: r.Writable, Environ: os.Environ(), Mask: r.Mask}
	r.home = &settings.Home{Dir: l.Home, Store: l.HomeStore, Granted: slices.Concat(r.settings.Filesystem.Read, r.Writable), Initial: map[string][]byte{}}
	r.git = gitenv.Config{
		Host: host, Policy: r.Initial, Read: l.Read, Hide: l.Hide, Protect: l.Protect,
		Mounted: r.privateCopies(), HTTPSRemotes: r.settings.HTTPSRemotes, MaskedDir: filepath.Join(shimDir, r.maskedGitDir()),
	}
	trust := truststore.Config{Host: host, CA: append(r.proxy.CA(), r.Initial.Upstream().Roots...), Filesystem: r.settings.Filesystem, Logger: r.Logger, Nested: l.Nested}
	trust.Postgres = r.Initial.BrokersAllPostgres()
	if passes(r.settings.Environment.Pass, "PYTHONPATH") {
		trust.PythonPath = r.Mask(os.Getenv("PYTHONPATH"))
	}
	// These three only read the host's files, so they can go on beside the search for toolchains.
	var trustPlan, systemPlan provision.Plan
	var planning sync.WaitGroup
	planning.Go(func() {
		r.gitPlan, trustPlan, systemPlan = gitenv.Plan(r.git), truststore.Plan(trust), system.Plan(host, r.opts.Posture.hasNamespaces())
		computeAhead(trustPlan.LazyFiles)
	})
	if *plan, err = toolchain.Find(host); err == nil {
		err = r.settleToolchains(host)
	}
	if planning.Wait(); err != nil {
		return err
	}
	plan.Add(r.gitPlan)
	plan.Add(trustPlan)
	plan.Add(systemPlan)
	hideAdminKubeconfigs(plan)
	if r.HasUpstreamProxy() {
		hideUpstreamProxy(plan.Files, r.MaskPasswords)
	}
	for _, add := range []func(*provision.Plan) error{r.addSSH, r.addSigning, r.addLogins, r.addAgentSettings, r.addMCPServers, r.addPlaceholderFiles, r.addDesktop, r.addContainers} {
		if err := add(plan); err != nil {
			return err
		}
	}
	// Concat copies, because r.git keeps the lists as they were.
	l.Read, l.Hide, l.Protect = slices.Concat(l.Read, plan.Read), slices.Concat(l.Hide, plan.Hide), slices.Concat(l.Protect, plan.Protect)
	l.Files, l.LazyFiles = plan.Files, plan.LazyFiles
	unlockHome(*l)
	if r.opts.Posture == Landlock {
		err = r.adaptToLandlock(plan)
	}
	return err
}

// computeAhead starts to compute the files' contents in the background, so that the sandbox need not wait for them.
func computeAhead(files []sandbox.LazyFile) {
	for i := range files {
		files[i].Content = sync.OnceValue(files[i].Content)
	}
	go func() {
		for _, f := range files {
			f.Content()
		}
	}()
}

func (r *runner) addAgentSettings(plan *provision.Plan) error {
	c := settings.Config{
		Home: r.home, HomeInside: r.home.Dir, Dir: r.Project.Dir, Args: r.args, Presets: r.settings.Presets,
		Placeholders: r.Broker.Placeholders(), Writable: r.Writable, Environ: os.Environ(), HookProgram: programInside, Mask: r.Mask,
		ToolSettings: plan.Settings,
		Project:      r.Project, Hidden: r.layout.Hide, Protected: r.layout.Protect, Reserved: r.reservedVariables(plan), MayReach: r.mayReach,
		Policy: r.Initial, Nested: r.layout.Nested,
	}
	if r.opts.Posture == Landlock {
		// With no mounts, these keep their paths on the host. postern's directory inside would not outlast the run.
		self, _ := os.Executable()
		c.HomeInside, c.HookProgram = r.home.Store, cmp.Or(self, programInside)
	}
	if !r.Quiet {
		advice := settings.Advise(c)
		if advice.Text != "" {
			printNow(advice.Text)
		}
		if advice.Pause && term.IsTerminal(int(os.Stderr.Fd())) {
			time.Sleep(readingTime)
		}
	}
	result, err := settings.Prepare(c)
	r.applyAgentLayout(result)
	plan.Notes = append(plan.Notes, r.untold(result.Once)...)
	plan.Add(provision.Plan{Read: result.Read, Hide: result.Hide, Files: r.home.Initial, Env: result.Env, Notes: result.Notes, Warnings: result.Warnings})
	return err
}

// addPlaceholderFiles adds the files in which credentials have their placeholders. Runs share
// a private home but not their placeholders, so each file is mounted on one that stays empty.
func (r *runner) addPlaceholderFiles(plan *provision.Plan) error {
	for path, text := range r.Broker.Files() {
		dir, err := fspath.Real(r.Project.Home)
		if err != nil {
			return err
		}
		name := strings.TrimPrefix(path, r.Project.Home+"/")
		if r.home.Store != "" {
			if err := r.home.Touch(name); err != nil {
				plan.Notes = append(plan.Notes, fmt.Sprintf("can't make ~/%s in the private home: %q", name, err))
			}
		}
		plan.Files[filepath.Join(dir, name)] = text
	}
	return nil
}

// unlockHome restores the owner's permissions on the directories of the private home that
// lead to a mount point. An earlier sandbox may have removed them.
func unlockHome(l sandbox.Layout) {
	if l.HomeStore == "" {
		return
	}
	// Building the sandbox reports whatever can't be repaired here.
	_ = os.Chmod(l.HomeStore, 0o700)
	root, err := os.OpenRoot(l.HomeStore)
	if err != nil {
		return
	}
	defer root.Close()
	home, _ := fspath.Real(l.Home)
	seen := map[string]bool{}
	for _, path := range slices.Concat(l.Read, l.Write, l.Sockets) {
		name, ok := strings.CutPrefix(path, l.Home+"/")
		if !ok {
			name, ok = strings.CutPrefix(path, home+"/")
		}
		dir := "."
		for part := range strings.SplitSeq(filepath.Dir(name), "/") {
			if dir = filepath.Join(dir, part); !ok || seen[dir] {
				continue
			}
			seen[dir] = true
			if info, err := root.Lstat(dir); err == nil && info.IsDir() && info.Mode()&0o700 != 0o700 {
				_ = root.Chmod(dir, info.Mode().Perm()|0o700)
			}
		}
	}
}
