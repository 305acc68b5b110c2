package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"

	"github.com/postern/postern/sandbox"
)

// Examine tries each step. It tries the overlay on stateDir's file system, where run --review stores its changes.
func Examine(stateDir string) Report {
	f := Gather()
	r := Report{Version: formatVersion, Machine: f.Machine(), LandlockABI: f.LandlockABI}
	full := runVersion(sandbox.New, f.Program, sandbox.Layout{})
	r.Postures = Postures{Full: full.err == nil, Landlock: runVersion(sandbox.NewLandlock, f.Program, sandbox.Layout{}).err == nil}

	// A sandbox stops at its first failure. These three depend on no other step, so they are also tried alone.
	_, noLandlock := ll.LandlockGetABIVersion()
	noNamespace := tryNamespaces()
	noSeccomp, noListener := trySeccomp()
	inSandbox := func(s sandbox.Step) error {
		if sandbox.FailedStep(full.err) == s {
			return full.err
		}
		return nil
	}
	check := func(s sandbox.Step, tried bool, err error) Check {
		c := Check{Step: s.String(), Required: s != sandbox.StepNotifications && s != sandbox.StepOverlay, Status: OK, Gives: gives(s)}
		if err != nil {
			c.Status, c.Detail, c.Remedy = Failed, oneLine(err), remedyFor(s, err, f)
		} else if !tried {
			c.Status = Untried
		}
		return c
	}
	var noOverlay error
	if r.Postures.Full {
		noNamespace, noOverlay = nil, tryOverlay(f.Program, stateDir)
	}
	landlock := check(sandbox.StepLandlock, true, cmp.Or(inSandbox(sandbox.StepLandlock), noLandlock))
	if landlock.Status == OK {
		landlock.Status, landlock.Detail, landlock.Remedy = describeABI(f)
	}
	tproxy := Check{Step: "tproxy", Status: Untried, Gives: "every port, for clients that ignore the proxy variables"}
	if full.built && full.catchAll {
		tproxy.Status = OK
	} else if full.built {
		tproxy.Status, tproxy.Remedy = Failed, tproxyRemedy(f)
		tproxy.Detail = "such clients reach only the ports that the policy names, and a server inside can't listen on those"
	}
	cgroups := Check{Step: "cgroups", Status: OK, Gives: "limits on the memory and processes of a whole run"}
	if err := tryCgroup(); err != nil {
		cgroups.Status, cgroups.Detail, cgroups.Remedy = Failed, oneLine(err)+"; rlimits stand in, which bind each process alone", cgroupRemedy(f)
	}
	r.Checks = []Check{
		check(sandbox.StepUserNamespace, true, cmp.Or(inSandbox(sandbox.StepUserNamespace), noNamespace)),
		check(sandbox.StepMounts, full.built, inSandbox(sandbox.StepMounts)),
		check(sandbox.StepNetwork, full.built, inSandbox(sandbox.StepNetwork)),
		tproxy,
		landlock,
		check(sandbox.StepSeccomp, true, cmp.Or(inSandbox(sandbox.StepSeccomp), noSeccomp)),
		check(sandbox.StepNotifications, noSeccomp == nil, cmp.Or(full.unwatched, noListener)),
		check(sandbox.StepOverlay, r.Postures.Full, noOverlay),
		cgroups,
	}
	r.Verdict = verdict(r.Checks, full.err)
	return r
}

// describeABI lists the features that the sandbox uses and this kernel's Landlock lacks.
func describeABI(f Facts) (Status, string, Remedy) {
	var lacks []string
	newest := ""
	for _, since := range []struct {
		abi           int
		linux, effect string
	}{
		{2, "5.19", "a file can't be renamed into another directory"},
		{3, "6.2", "a file given as stdin can be truncated"},
		{6, "6.12", "Landlock does not keep signals inside, so kill(0) is refused"},
		{9, "7.1", "a host's socket that appears in a visible directory during a run can be reached"},
	} {
		if f.LandlockABI < since.abi {
			lacks, newest = append(lacks, since.effect), since.linux
		}
	}
	abi := fmt.Sprintf("ABI %d", f.LandlockABI)
	if len(lacks) == 0 {
		return OK, abi, Remedy{}
	}
	return Limited, abi + ": " + strings.Join(lacks, "; "), onHost(f, Remedy{"the kernel's Landlock is older than ABI 9", "boot Linux " + newest + " or later"})
}

func verdict(checks []Check, err error) string {
	if err == nil {
		return "postern run works here."
	}
	i := slices.IndexFunc(checks, func(c Check) bool { return c.Required && c.Status == Failed && c.Remedy.Do != "" })
	if i < 0 {
		return "postern run can't start here: " + oneLine(err)
	}
	return fmt.Sprintf("postern run can't start here: %s; remedy: %s", checks[i].Remedy.Cause, checks[i].Remedy.Do)
}

func oneLine(err error) string {
	return strings.Join(strings.Fields(strings.ReplaceAll(err.Error(), "\n", "; ")), " ")
}

// TestAdvice returns one line on why postern's own tests can't create namespaces, or "" if they can.
func TestAdvice() string {
	err := tryNamespaces()
	if err == nil {
		return ""
	}
	f := Gather()
	f.Program = ""
	r := remedyFor(sandbox.StepUserNamespace, err, f)
	return fmt.Sprintf("the sandbox's tests can't run here: %s; remedy: %s", cmp.Or(r.Cause, oneLine(err)), cmp.Or(r.Do, "see postern doctor"))
}
