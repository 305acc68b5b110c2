//go:build linux

package sandbox

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

// takeListener installs a filter that allows everything, with a listener.
const takeListener = `import ctypes, os, platform, struct, sys
libc = ctypes.CDLL(None, use_errno=True)
allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7fff0000))
libc.prctl(38, 1, 0, 0, 0)
fd = libc.syscall(dict(x86_64=317, aarch64=277)[platform.machine()], 1, 8, struct.pack("HP", 1, ctypes.addressof(allow)))
if fd < 0: exit(os.strerror(ctypes.get_errno()))
`

const (
	recordExec = "audit {\nrecord = [\"exec\"]\narguments = true\n}\n"
	denyTouch  = "commands { deny = [\"touch forbidden *\"] }\n"
)

// execs returns the last run's exec events for programs of a name, or for all.
func execs(w *e2e.World, name string) []audit.Event {
	w.Helper()
	return slices.DeleteFunc(w.Events(), func(e audit.Event) bool { return e.Kind != audit.Exec || name != "" && path.Base(e.Path) != name })
}

func onlyExec(w *e2e.World, name string) audit.Event {
	w.Helper()
	found := execs(w, name)
	if len(found) != 1 {
		w.Fatalf("want one exec of %s:\n%s", name, w.Postern("log").Stdout)
	}
	return found[0]
}

func TestProgramsOfTheWholeTreeAreRecorded(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("sub/tool.sh", "#!/bin/sh -e\necho $$\n")
		w.Write("plain/uname", "not executable")
		const script = `chmod +x sub/tool.sh; cd sub; ./tool.sh 'a b' ''
			setsid -w sh -c '(env PATH=/none:$HOME/code/app/plain:/usr/bin uname -s >/dev/null)'
			ln -s /usr/bin/true /tmp/alias; /tmp/alias; /tmp/missing; ../plain/uname; /proc/self/exe -c true`
		w.Inside(script).Succeeds()
		if found := execs(w, ""); len(found) > 0 {
			w.Errorf("recorded unasked: %+v", found)
		}

		w.Policy(recordExec)
		r := w.Inside(script).Succeeds().Says("missing: not found", "Permission denied")
		var names []string
		for _, e := range execs(w, "") {
			names = append(names, path.Base(e.Path))
		}
		want := "sh chmod tool.sh setsid sh env uname ln alias " + strings.TrimSpace(w.Outside("basename $(readlink -f /bin/sh)").Stdout)
		if got := strings.Join(names, " "); got != want {
			w.Errorf("recorded %s, want %s", got, want)
		}
		e := onlyExec(w, "tool.sh")
		if e.Path != w.Path("sub/tool.sh") || e.Dir != w.Path("sub") || !slices.Equal(e.Args, []string{"./tool.sh", "a b", ""}) ||
			fmt.Sprintln(e.PID) != r.Stdout || e.Decision != audit.Allow || e.Message != "a script for /bin/sh" {
			w.Errorf("the script, which has the pid %s, is logged as %+v", r.Stdout, e)
		}
		w.Postern("log", "--kind", "exec").Says("/tmp/alias", "leads to /usr/bin/true", "$ ./tool.sh 'a b' ''")
		w.Postern("log", "verify").Succeeds()
	})
}

// waysToRun has Python run touch in as many ways as there are to name it. Each way that works prints its name.
const waysToRun = `import ctypes, os, shutil, threading
libc = ctypes.CDLL(None, use_errno=True)
touch, args = "/usr/bin/touch", ["innocent", "forbidden"]
def link(name, target): os.symlink(target, name); return name
def script(text):
    with open("/tmp/script", "w") as f: f.write(text)
    os.chmod("/tmp/script", 0o755); return "/tmp/script"
def held(): fd = os.open(touch, os.O_RDONLY); os.set_inheritable(fd, True); return fd
def at(dir, name):
    libc.execveat(os.open(dir, os.O_RDONLY), name, (ctypes.c_char_p * 3)(b"innocent", b"forbidden"), None, 0)
    raise OSError(ctypes.get_errno(), "")
def secretly(then): libc.prctl(4, 0); then()
def in_thread():
    def run():
        try: os.execv("/proc/thread-self/fd/%d" % held(), args)
        except PermissionError: os._exit(77)
    t = threading.Thread(target=run); t.start(); t.join()
ways = dict(
    forged=lambda: os.execv(touch, args),
    link=lambda: os.execv(link("/tmp/b", link("/tmp/a", touch)), args),
    dots=lambda: os.execv(link("/tmp/bin", "/usr/bin") + "/../../../.././usr//bin/touch", args),
    descriptor=lambda: os.execve(held(), args, {}),
    directory=lambda: at("/usr", b"bin/touch"),
    proc=lambda: os.execv("/dev/fd/%d" % held(), args),
    root=lambda: os.execv("/proc/self/root" + touch, args),
    thread=in_thread,
    undumpable=lambda: secretly(lambda: os.execv(touch, args)),
    undumpable_descriptor=lambda: secretly(lambda: os.execve(held(), args, {})),
    undumpable_proc=lambda: secretly(lambda: os.execv("/proc/self/fd/%d" % held(), args)),
    shebang=lambda: os.execv(script("#!%s forbidden\n" % link("/tmp/c", touch)), ["script"]),
    padded=lambda: os.execv(touch, args + ["./" * 1000 + "forbidden"] * 500),
)
for name, way in ways.items():
    if os.fork() == 0:
        try: way()
        except PermissionError: os._exit(77)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    if os.path.exists("forbidden"): print("ran", name); os.remove("forbidden")
    else: print("refused" if status == 77 else "broke", name)`

func TestDeniedCommandsFailHoweverTheyAreNamed(t *testing.T) {
	const ways = 13
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy(recordExec)
		r := w.Inside(e2e.Python(waysToRun)).Succeeds()
		r.Check(strings.Count(r.Stdout, "ran ") == ways, "every way to work without the rule")
		if got := len(execs(w, "")); got != ways+2 {
			w.Errorf("%d events for sh, Python and %d programs:\n%s", got, ways, w.Postern("log").Stdout)
		}

		w.Policy(denyTouch)
		r = w.Inside(e2e.Python(waysToRun)).Succeeds()
		r.Check(strings.Count(r.Stdout, "refused ") == ways, "every way to be refused")
		found := execs(w, "")
		if len(found) != ways || slices.ContainsFunc(found, func(e audit.Event) bool {
			return !e.Blocked() || e.Rule != `commands.deny "touch forbidden *"` || e.Layer != "user" || !strings.HasSuffix(e.Source, "policy.hcl:1")
		}) {
			w.Errorf("want only the %d refusals, each with its rule:\n%s", ways, w.Postern("log").Stdout)
		}
	})
}

func TestAScriptThatCannotBeReadDodgesNoRule(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		const script = "echo '#!/usr/bin/touch forbidden' >/tmp/s; chmod 111 /tmp/s; /tmp/s"
		w.Policy(denyTouch)
		w.Inside(script).Exits(126).Says("blocked s: ")
		w.Policy(recordExec)
		w.Inside("test ! -e forbidden && { " + script + "; test -e forbidden; }").Succeeds()
		onlyExec(w, "s")
	})
}

func TestDeniedCommandIsExplained(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Policy(denyTouch)
		w.Inside("touch fine && env touch forbidden").Exits(126).
			Says("Operation not permitted", "postern: blocked touch forbidden: the policy denies this command (", "1 block in this run",
				`to allow it, change commands.deny "touch forbidden *" at `).Omits("postern allow")
		w.Outside("ls").Prints("fine")
		w.Postern("log", "--blocked").Says("/touch", "policy.hcl:1").Omits("postern allow")
		w.Postern("run", "touch", "forbidden").Exits(126).Says("blocked touch forbidden")
		onlyExec(w, "touch")
		w.Inside("touch forbidden; postern why", "--quiet").Says("the policy denies this command")
	})
}

func TestDenyRulesForCommandsFollowAReload(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Policy(recordExec)
	run := w.StartShell()
	run.Do("touch forbidden").Succeeds()
	w.Policy(recordExec + denyTouch)
	w.Eventually("the rule applies", func() bool { return run.Do("touch forbidden").Status != 0 })
	run.Wait()

	w.Policy("")
	run = w.StartShell()
	w.Policy(denyTouch)
	w.AwaitEvent(audit.Policy, audit.NeedsRestart, "deny in commands")
	run.Wait()
}

func TestCommandCannotTakeTheListener(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Inside(e2e.Python(takeListener)).Succeeds()
		w.Policy(recordExec)
		w.Inside(e2e.Python(takeListener)).Fails().Says("busy")
	})
}

func TestWithoutAListenerRecordingIsMissedAndDenyRulesStopTheRun(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	run := func() e2e.Result {
		return w.Run(w.Command("python3", "-c", takeListener+"import subprocess; exit(subprocess.call(sys.argv[1:]))", e2e.Binary(), "run", "--quiet", "echo", "ran"))
	}
	w.Policy(recordExec)
	run().Succeeds().Prints("ran").Says("programs are not recorded in this run", "seccomp listener")
	w.WantLogged(audit.Event{Kind: audit.Policy, Reason: audit.Unrecorded})
	w.Policy(denyTouch)
	run().Exits(125).Prints("").Says("can't apply the deny rules for commands", "policy.hcl:1")
}

func TestProgramDoesNotRunUnrecorded(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("prlimit")
	w.Policy(recordExec)
	run := w.StartShell()
	run.Do("touch before").Succeeds()
	w.Outside(fmt.Sprintf("prlimit --pid %d --fsize=1:", run.Cmd.Process.Pid)).Succeeds()
	run.Do("touch during").Fails()
	w.Outside(fmt.Sprintf("prlimit --pid %d --fsize=unlimited:", run.Cmd.Process.Pid)).Succeeds()
	run.Do("ls").Prints("before")
	run.Wait().Says("the log can't be written")
}

func TestSignalsNeitherFailNorRepeatAnExec(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Policy(recordExec)
	w.Inside(e2e.Python(`import os, signal
for n in range(40):
    if (pid := os.fork()) == 0:
        signal.signal(signal.SIGWINCH, lambda *_: None)
        signal.siginterrupt(signal.SIGWINCH, False)
        os.execv("/usr/bin/true", ["true", str(n)])
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        os.kill(pid, signal.SIGWINCH); os.sched_yield()
    assert ended[1] == 0`)).Succeeds()
	if found := execs(w, "true"); len(found) != 40 {
		t.Errorf("40 programs made %d events", len(found))
	}
}

func TestRecordedArgumentsAreBoundedMaskedAndOptional(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Env = append(w.Env, "API_KEY="+e2e.Key)
	w.Write("leaked", e2e.Key)
	w.Policy(recordExec + e2e.Credential("api", "api.test", ""))
	w.Inside(`/bin/echo "x$(cat leaked)y" >/dev/null; /bin/true $(seq 100000); ` +
		e2e.Python(`import os
try: os.execv("/bin/false", ["x" * 100000] * 100)
except OSError as e: print(e.strerror)`)).Succeeds().Prints("Argument list too long")
	w.Postern("log", "--json").Omits(e2e.Key)
	if args := onlyExec(w, "echo").Args; len(args) != 2 || !strings.HasPrefix(args[1], "x") || !strings.HasSuffix(args[1], "y") {
		t.Errorf("the arguments are %q", args)
	}
	if args := onlyExec(w, "true").Args; len(args) > 20000 || !strings.HasSuffix(args[len(args)-1], "…") {
		t.Errorf("%d arguments were kept, up to %q", len(args), args[len(args)-1])
	}

	w.Policy("audit {\nrecord = [\"exec\"]\narguments = false\n}\ncommands { deny = [\"touch *\"] }")
	w.Inside("/bin/echo private; touch private").Fails()
	onlyExec(w, "echo")
	w.Postern("log", "--json").Says("touch").Omits("private")
}

func TestAllowedTrafficNamesItsProgramWhenProgramsAreRecorded(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		const allow = `allow "docs" { hosts = ["docs.test"] }` + "\n"
		const script = `for name in proxied direct socket; do cp /usr/bin/curl /tmp/$name; done
			/tmp/proxied -fs https://docs.test/ http://docs.test/a http://docs.test/b &&
			/tmp/direct -fs --noproxy '*' https://docs.test/ &&
			/tmp/socket -fs --noproxy '*' --unix-socket $POSTERN_SOCKET --request-target http://docs.test/c http://docs.test/`
		programs := func() (found []string) {
			w.Inside(script).Succeeds()
			for _, e := range w.Events() {
				if e.Kind == audit.DNS || e.Kind == audit.Connect || e.Kind == audit.HTTP {
					found = append(found, e.Program)
				}
			}
			return slices.Compact(found)
		}
		w.Policy(allow)
		if got := programs(); !slices.Equal(got, []string{""}) {
			w.Errorf("without recording, the programs are %q", got)
		}
		w.Policy(allow + recordExec)
		if got := programs(); !slices.Equal(got, []string{"proxied", "direct", "socket"}) {
			w.Errorf("the programs are %q", got)
		}
	})
}

func TestDenyRulesHoldWhenPosternIsOutOfDescriptors(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("prlimit")
	w.Policy(denyTouch)
	run := w.StartShell()
	run.Do("mkdir /tmp/out && cd /tmp/out && ln -s /usr/bin/touch /tmp/alias && /tmp/alias before").Succeeds()
	limit := func(soft string) {
		w.Outside(fmt.Sprintf("prlimit --pid %d --nofile=%s:", run.Cmd.Process.Pid, soft)).Succeeds()
	}
	limit("3")
	run.Do("/tmp/alias forbidden").Fails()
	limit("256")
	run.Do("ls").Prints("before")
	run.Wait().Says("too many open files")
}

func TestLimitKeepsRecordingOn(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Policy("audit { arguments = false }")
	recorded := func(admin, word string) bool {
		w.AdminPolicy(admin)
		w.Inside("/bin/echo " + word + "; true").Succeeds()
		return slices.ContainsFunc(w.Events(), func(e audit.Event) bool { return e.Kind == audit.Exec && slices.Contains(e.Args, word) })
	}
	if !recorded(e2e.LimitWith(`record = ["exec", "arguments"]`), "first") {
		w.Error("the user turned off what the limit records")
	}
	if !recorded("audit {\nrecord = [\"exec\"]\narguments = true\n}\n"+e2e.LimitWith("user_rules = false"), "second") {
		w.Error("the user turned off what the admin records")
	}
	if recorded(e2e.LimitWith(`record = ["exec"]`), "third") {
		w.Error("arguments were recorded though nobody asked for them")
	}

	withoutListener := w.Command("python3", "-c", takeListener+"import subprocess; exit(subprocess.call(sys.argv[1:]))", e2e.Binary(), "run", "echo", "ran")
	w.Run(withoutListener).Exits(125).Prints("").Says("can't record programs, which the admin's limit requires")
}
