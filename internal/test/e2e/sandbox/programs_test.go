//go:build linux

package e2e

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

const (
	recordExec = "audit {\nrecord = [\"exec\"]\narguments = true\n}\n"
	denyTouch  = "commands { deny = [\"touch forbidden *\"] }\n"
)

// execs returns the last run's exec events for programs of a name, or for all.
func (w *world) execs(name string) []audit.Event {
	w.Helper()
	return slices.DeleteFunc(w.events(), func(e audit.Event) bool { return e.Kind != audit.Exec || name != "" && path.Base(e.Path) != name })
}

func (w *world) onlyExec(name string) audit.Event {
	w.Helper()
	found := w.execs(name)
	if len(found) != 1 {
		w.Fatalf("want one exec of %s:\n%s", name, w.postern("log").stdout)
	}
	return found[0]
}

func TestProgramsOfTheWholeTreeAreRecorded(t *testing.T) {
	eachUser(t, func(w *world) {
		w.write("sub/tool.sh", "#!/bin/sh -e\necho $$\n")
		w.write("plain/uname", "not executable")
		const script = `chmod +x sub/tool.sh; cd sub; ./tool.sh 'a b' ''
			setsid -w sh -c '(env PATH=/none:$HOME/code/app/plain:/usr/bin uname -s >/dev/null)'
			ln -s /usr/bin/true /tmp/alias; /tmp/alias; /tmp/missing; ../plain/uname; /proc/self/exe -c true`
		w.inside(script).succeeds()
		if found := w.execs(""); len(found) > 0 {
			w.Errorf("recorded unasked: %+v", found)
		}

		w.policy(recordExec)
		r := w.inside(script).succeeds().says("missing: not found", "Permission denied")
		var names []string
		for _, e := range w.execs("") {
			names = append(names, path.Base(e.Path))
		}
		want := "sh chmod tool.sh setsid sh env uname ln alias " + strings.TrimSpace(w.outside("basename $(readlink -f /bin/sh)").stdout)
		if got := strings.Join(names, " "); got != want {
			w.Errorf("recorded %s, want %s", got, want)
		}
		e := w.onlyExec("tool.sh")
		if e.Path != w.path("sub/tool.sh") || e.Dir != w.path("sub") || !slices.Equal(e.Args, []string{"./tool.sh", "a b", ""}) ||
			fmt.Sprintln(e.PID) != r.stdout || e.Decision != audit.Allow || e.Message != "a script for /bin/sh" {
			w.Errorf("the script, which has the pid %s, is logged as %+v", r.stdout, e)
		}
		w.postern("log", "--kind", "exec").says("/tmp/alias", "leads to /usr/bin/true", "$ ./tool.sh 'a b' ''")
		w.postern("log", "verify").succeeds()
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
	eachUser(t, func(w *world) {
		w.policy(recordExec)
		r := w.inside(python(waysToRun)).succeeds()
		r.check(strings.Count(r.stdout, "ran ") == ways, "every way to work without the rule")
		if got := len(w.execs("")); got != ways+2 {
			w.Errorf("%d events for sh, Python and %d programs:\n%s", got, ways, w.postern("log").stdout)
		}

		w.policy(denyTouch)
		r = w.inside(python(waysToRun)).succeeds()
		r.check(strings.Count(r.stdout, "refused ") == ways, "every way to be refused")
		found := w.execs("")
		if len(found) != ways || slices.ContainsFunc(found, func(e audit.Event) bool {
			return !e.Blocked() || e.Rule != `commands.deny "touch forbidden *"` || e.Layer != "user" || !strings.HasSuffix(e.Source, "policy.hcl:1")
		}) {
			w.Errorf("want only the %d refusals, each with its rule:\n%s", ways, w.postern("log").stdout)
		}
	})
}

func TestAScriptThatCannotBeReadDodgesNoRule(t *testing.T) {
	eachUser(t, func(w *world) {
		const script = "echo '#!/usr/bin/touch forbidden' >/tmp/s; chmod 111 /tmp/s; /tmp/s"
		w.policy(denyTouch)
		w.inside(script).exits(126).says("blocked s: ")
		w.policy(recordExec)
		w.inside("test ! -e forbidden && { " + script + "; test -e forbidden; }").succeeds()
		w.onlyExec("s")
	})
}

func TestDeniedCommandIsExplained(t *testing.T) {
	eachUser(t, func(w *world) {
		w.policy(denyTouch)
		w.inside("touch fine && env touch forbidden").exits(126).
			says("Operation not permitted", "postern: blocked touch forbidden: the policy denies this command (", "1 block in this run",
				`to allow it, change commands.deny "touch forbidden *" at `).omits("postern allow")
		w.outside("ls").prints("fine")
		w.postern("log", "--blocked").says("/touch", "policy.hcl:1").omits("postern allow")
		w.postern("run", "touch", "forbidden").exits(126).says("blocked touch forbidden")
		w.onlyExec("touch")
		w.inside("touch forbidden; postern why", "--quiet").says("the policy denies this command")
	})
}

func TestDenyRulesForCommandsFollowAReload(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.policy(recordExec)
	run := w.liveRun()
	run.do("touch forbidden").succeeds()
	w.policy(recordExec + denyTouch)
	w.eventually("the rule applies", func() bool { return run.do("touch forbidden").status != 0 })
	run.wait()

	w.policy("")
	run = w.liveRun()
	w.policy(denyTouch)
	w.awaitEvent(audit.Policy, audit.NeedsRestart, "deny in commands")
	run.wait()
}

// takeListener installs a filter that allows everything, with a listener.
const takeListener = `import ctypes, os, platform, struct, sys
libc = ctypes.CDLL(None, use_errno=True)
allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7fff0000))
libc.prctl(38, 1, 0, 0, 0)
fd = libc.syscall(dict(x86_64=317, aarch64=277)[platform.machine()], 1, 8, struct.pack("HP", 1, ctypes.addressof(allow)))
if fd < 0: exit(os.strerror(ctypes.get_errno()))
`

func TestCommandCannotTakeTheListener(t *testing.T) {
	eachUser(t, func(w *world) {
		w.inside(python(takeListener)).succeeds()
		w.policy(recordExec)
		w.inside(python(takeListener)).fails().says("busy")
	})
}

func TestWithoutAListenerRecordingIsMissedAndDenyRulesStopTheRun(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	run := func() result {
		return w.run(w.command("python3", "-c", takeListener+"import subprocess; exit(subprocess.call(sys.argv[1:]))", binary(), "run", "--quiet", "echo", "ran"))
	}
	w.policy(recordExec)
	run().succeeds().prints("ran").says("programs are not recorded in this run", "seccomp listener")
	w.logged(audit.Event{Kind: audit.Policy, Reason: audit.Unrecorded})
	w.policy(denyTouch)
	run().exits(125).prints("").says("can't apply the deny rules for commands", "policy.hcl:1")
}

func TestProgramDoesNotRunUnrecorded(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.need("prlimit")
	w.policy(recordExec)
	run := w.liveRun()
	run.do("touch before").succeeds()
	w.outside(fmt.Sprintf("prlimit --pid %d --fsize=1:", run.cmd.Process.Pid)).succeeds()
	run.do("touch during").fails()
	w.outside(fmt.Sprintf("prlimit --pid %d --fsize=unlimited:", run.cmd.Process.Pid)).succeeds()
	run.do("ls").prints("before")
	run.wait().says("the log can't be written")
}

func TestSignalsNeitherFailNorRepeatAnExec(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.policy(recordExec)
	w.inside(python(`import os, signal
for n in range(40):
    if (pid := os.fork()) == 0:
        signal.signal(signal.SIGWINCH, lambda *_: None)
        signal.siginterrupt(signal.SIGWINCH, False)
        os.execv("/usr/bin/true", ["true", str(n)])
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        os.kill(pid, signal.SIGWINCH); os.sched_yield()
    assert ended[1] == 0`)).succeeds()
	if found := w.execs("true"); len(found) != 40 {
		t.Errorf("40 programs made %d events", len(found))
	}
}

func TestRecordedArgumentsAreBoundedMaskedAndOptional(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.env = append(w.env, "API_KEY="+key)
	w.write("leaked", key)
	w.policy(recordExec + credential("api", "api.test", ""))
	w.inside(`/bin/echo "x$(cat leaked)y" >/dev/null; /bin/true $(seq 100000); ` +
		python(`import os
try: os.execv("/bin/false", ["x" * 100000] * 100)
except OSError as e: print(e.strerror)`)).succeeds().prints("Argument list too long")
	w.postern("log", "--json").omits(key)
	if args := w.onlyExec("echo").Args; len(args) != 2 || !strings.HasPrefix(args[1], "x") || !strings.HasSuffix(args[1], "y") {
		t.Errorf("the arguments are %q", args)
	}
	if args := w.onlyExec("true").Args; len(args) > 20000 || !strings.HasSuffix(args[len(args)-1], "…") {
		t.Errorf("%d arguments were kept, up to %q", len(args), args[len(args)-1])
	}

	w.policy("audit {\nrecord = [\"exec\"]\narguments = false\n}\ncommands { deny = [\"touch *\"] }")
	w.inside("/bin/echo private; touch private").fails()
	w.onlyExec("echo")
	w.postern("log", "--json").says("touch").omits("private")
}

func TestAllowedTrafficNamesItsProgramWhenProgramsAreRecorded(t *testing.T) {
	eachUser(t, func(w *world) {
		const allow = `allow "docs" { hosts = ["docs.test"] }` + "\n"
		const script = `for name in proxied direct socket; do cp /usr/bin/curl /tmp/$name; done
			/tmp/proxied -fs https://docs.test/ http://docs.test/a http://docs.test/b &&
			/tmp/direct -fs --noproxy '*' https://docs.test/ &&
			/tmp/socket -fs --noproxy '*' --unix-socket $POSTERN_SOCKET --request-target http://docs.test/c http://docs.test/`
		programs := func() (found []string) {
			w.inside(script).succeeds()
			for _, e := range w.events() {
				if e.Kind == audit.DNS || e.Kind == audit.Connect || e.Kind == audit.HTTP {
					found = append(found, e.Program)
				}
			}
			return slices.Compact(found)
		}
		w.policy(allow)
		if got := programs(); !slices.Equal(got, []string{""}) {
			w.Errorf("without recording, the programs are %q", got)
		}
		w.policy(allow + recordExec)
		if got := programs(); !slices.Equal(got, []string{"proxied", "direct", "socket"}) {
			w.Errorf("the programs are %q", got)
		}
	})
}

func TestDenyRulesHoldWhenPosternIsOutOfDescriptors(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.need("prlimit")
	w.policy(denyTouch)
	run := w.liveRun()
	run.do("mkdir /tmp/out && cd /tmp/out && ln -s /usr/bin/touch /tmp/alias && /tmp/alias before").succeeds()
	limit := func(soft string) {
		w.outside(fmt.Sprintf("prlimit --pid %d --nofile=%s:", run.cmd.Process.Pid, soft)).succeeds()
	}
	limit("3")
	run.do("/tmp/alias forbidden").fails()
	limit("256")
	run.do("ls").prints("before")
	run.wait().says("too many open files")
}
