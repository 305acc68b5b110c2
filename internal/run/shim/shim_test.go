//go:build linux && (amd64 || arm64)

package shim_test

import (
	"bufio"
	"io"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestGitWorksOnMounts(t *testing.T) {
	// The private copies show that a file was rewritten in place.
	const state = "\ngit status -s; cat ../private/.mcp.json ../private/.vscode/tasks.json"
	for name, c := range map[string]struct{ script, want string }{
		"control": {
			`PATH=${PATH#*:}; echo edit >.mcp.json; git restore .mcp.json || cat .mcp.json`,
			"error: unable to unlink old '.mcp.json': Device or resource busy\nedit",
		},
		"checkout":          {`git checkout -q changed; test -x tool/sub/rc` + state, "two\ntwo"},
		"checkout and back": {`git checkout -q changed; git -C tool switch -q main; test ! -x tool/sub/rc` + state, "the first\none"},
		"parallel checkout": {`git -c checkout.workers=2 -c checkout.thresholdForParallelism=1 checkout -q changed` + state, "two\ntwo"},
		"alias":             {`git -c alias.go='!git checkout -q' go changed` + state, "two\ntwo"},
		"pull":              {`git pull -q --ff-only . changed` + state, "two\ntwo"},
		"stash and pop":     {`echo edit >.mcp.json; git stash -q; cat .mcp.json; git stash pop -q` + state, "the first\n M .mcp.json\nedit\none"},
		"reset":             {`echo edit >.mcp.json; git reset -q --hard` + state, "the first\none"},
		"restore":           {`cd tool; git restore -s changed sub/rc; cat ../../private/rc`, "two"},
		"apply":             {`git update-index --refresh; git diff main changed | git apply --index; git commit -qm applied` + state, "two\ntwo"},
		"rebase":            {`echo more >plain; git commit -qam more; git rebase -q changed; cat plain` + state, "more\ntwo\ntwo"},
		"conflict": {
			`echo mine >.mcp.json; git commit -qam mine; git merge changed >/dev/null || grep -c '^[<=>]' .mcp.json; git merge --abort` + state,
			"3\nmine\none",
		},
		"deleted by a checkout": {`git checkout -q gone; ls -A; git status -s; git checkout -q changed; cat .mcp.json`, ".git\n.vscode\nplain\ntwo"},
		"deleted and created in one rebase": {
			`git checkout -q --detach gone; git revert --no-edit HEAD >/dev/null; echo back >.mcp.json; git commit -qam back
			for f in .mcp.json tool/sub/rc; do mount --bind ../private/${f##*/} $f; done; git checkout -q .
			git rebase -qf gone` + state,
			"back\none",
		},
		"removal refused": {`git rm -q .mcp.json; git status -s`, "postern: WORK/.mcp.json was not removed: git still has it\nD  .mcp.json\n?? .mcp.json"},
		"rm":              {`git update-ref HEAD gone; git rm -qf tool/sub/rc; ls`, "plain"},
		"clean":           {`git rm -qr --cached .vscode tool; git commit -qm less; git clean -qfd; ls . .vscode; git status -s`, ".:\nplain\n\n.vscode:"},
		"mv into a mount": {`git mv plain .vscode; git status -s; ls; cat ../private/.vscode/plain`, "R  plain -> .vscode/plain\ntool\none"},
		"mv onto a mount": {`git mv -f plain .mcp.json` + state, "M  .mcp.json\nD  plain\none\none"},
		"mv of a mount":   {`git update-ref HEAD gone; git mv .mcp.json moved; test ! -e .mcp.json; cat moved`, "the first"},
		"mv of a directory": {
			`mkdir -p d/e; echo x >d/e/f; ln -s e/f d/l; chmod 750 d/e d/e/f; touch -hd @1000 d/e/f d/e d/l; git add d; git mv d .vscode/
			test ! -e d; cd .vscode; ls -A; stat -c '%N %a %Y' d/e d/e/f d/l`,
			"d\ntasks.json\n'd/e' 750 1000\n'd/e/f' 750 1000\n'd/l' -> 'e/f' 777 1000",
		},
		"mv to a full disk": {
			`mkdir d full; echo x >d/a; seq 99999 >d/b; git add d; mount -t tmpfs -o size=8k none full; trap 'umount full' EXIT
			git mv d full/ || ls -A d full`,
			"fatal: renaming 'd' failed: No space left on device\nd:\na\nb\n\nfull:",
		},
		"read-only mount": {
			`mount -o remount,bind,ro .mcp.json; git restore -s changed .mcp.json || git mv .mcp.json moved || ls`,
			"error: unable to unlink old '.mcp.json': Device or resource busy\nfatal: renaming '.mcp.json' failed: Read-only file system\nplain\ntool",
		},
		"hook": {
			`printf '#!/bin/sh\ntouch a; mv a b; rm b; cat .mcp.json; exit 1' >.git/hooks/post-checkout; chmod +x .git/hooks/post-checkout
			git checkout -q changed || echo $?`,
			"two\n1",
		},
		"exit status": {`git -c alias.x='!exit 42' x || echo $?`, "42"},
		"only writers are traced": {
			`export GIT_EDITOR='grep -c "TracerPid:.0" /proc/self/status; :'; git config -e; git -c alias.x='config -e' x`, "1\n0",
		},
		"shim under a traced git": {`git -c alias.x='!../shim/git checkout -q changed' x` + state, "two\ntwo"},
		"wrapper after the shim": {
			`mkdir ../wrap; printf '#!/bin/sh\necho wrapped; PATH=$(echo $PATH | sed "s,[^:]*/wrap:,,") exec git "$@"' >../wrap/git; chmod +x ../wrap/git
			PATH=${PATH%%:*}:$HOME/wrap:${PATH#*:} git checkout -q changed` + state,
			"wrapped\ntwo\ntwo",
		},
		"no git": {`PATH=${PATH%%:*}; git status || echo $?`, "postern: git: command not found\n127"},
		// The command substitution ends only when nobody holds its pipe, which is also descriptor 5.
		"daemon": {
			`mkfifo ../go ../done; : "$(git -c alias.x='!(read x <../go; rm plain; echo $? >../done) >/dev/null 2>&1 5>&- &' x 2>&1 5>&1)"
			echo >../go; cat ../done; ls`,
			"0\ntool",
		},
	} {
		t.Run(name, func(t *testing.T) { newRepo(t).expect(c.script, c.want) })
	}
}

func TestSignalsReachTracedGit(t *testing.T) {
	r := newRepo(t)
	cmd := r.command(`exec git -c alias.x='!echo ready; exec cat' x`)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdin, err := cmd.StdinPipe()
	r.must(err)
	stdout, err := cmd.StdoutPipe()
	r.must(err)
	r.must(cmd.Start())
	lines := bufio.NewReader(stdout)
	_, err = lines.ReadString('\n')
	r.must(err)

	pid := cmd.Process.Pid
	var status unix.WaitStatus
	r.must(unix.Kill(-pid, unix.SIGTSTP))
	if _, err := unix.Wait4(pid, &status, unix.WUNTRACED, nil); err != nil || status.StopSignal() != unix.SIGTSTP {
		t.Fatalf("after Ctrl-Z: status %#x, %v", status, err)
	}
	r.must(unix.Kill(-pid, unix.SIGCONT))
	_, err = io.WriteString(stdin, "again\n")
	r.must(err)
	if line, err := lines.ReadString('\n'); line != "again\n" {
		t.Fatalf("after fg: read %q, %v", line, err)
	}
	r.must(unix.Kill(-pid, unix.SIGINT))
	if err := cmd.Wait(); err == nil || err.Error() != "signal: interrupt" {
		t.Errorf("after Ctrl-C: %v", err)
	}
}
