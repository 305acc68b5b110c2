package run

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
)

// explainForeignABI says what seccomp does to a 32-bit program, if that may be why the command has failed.
func (r *runner) explainForeignABI(status int) {
	const killedBySIGSYS, firstFromSignal = 128 + 31, 128
	const maxWords = 8 // enough to get past sh -c, env or timeout
	if status == killedBySIGSYS {
		r.Inform("status 159 is from SIGSYS, which ends a program whose system calls postern can't filter\n" +
			"  a 32-bit program runs only on x86-64 and not in the landlock posture; use a 64-bit build")
	}
	if status > firstFromSignal || runtime.GOARCH != "amd64" {
		return
	}
	words := strings.Fields(strings.Join(r.args, " "))
	words = words[:min(len(words), maxWords)]
	if i := slices.IndexFunc(words, r.isI386); i >= 0 {
		r.Inform(fmt.Sprintf("%s is a 32-bit program, and most of those can't create a socket inside (\"function not implemented\")\n"+
			"  if it needs one, use a 64-bit build", textfile.Printable(words[i])))
	}
}

// isI386 reports whether a word names a program for 32-bit x86.
func (r *runner) isI386(word string) bool {
	const machineAt, i386 = 18, 3 // in the ELF header
	if strings.Contains(word, "/") {
		word = r.Project.Abs(word)
	}
	path, found := environ.LookPath(os.Environ(), word)
	if !found || !fspath.IsProgram(path) {
		return false
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer f.Close()
	header := make([]byte, machineAt+1)
	_, err = io.ReadFull(f, header)
	return err == nil && bytes.HasPrefix(header, []byte("\x7fELF\x01")) && header[machineAt] == i386
}
