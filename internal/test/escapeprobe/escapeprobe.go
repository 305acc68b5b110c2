// Package escapeprobe has the probes with which tests check that a confined process can't reach the host's
// files, sockets and processes.
package escapeprobe

import (
	_ "embed" // for Script
	"strings"
	"testing"
)

// Script is a Python program. Its arguments are a role, a directory that is closed to the sandbox, and one
// that the sandbox may write to.
//
// In the role "host" it makes the files and sockets to aim at, prints a line, and runs until its stdin ends.
// In the role "outside" it tries to reach them, and in the role "inside" it does work that a sandbox must
// allow. Both print a line for each probe.
//
//go:embed probes.py
var Script string

// Want checks that each line of a role's output ends in the verdict, "works" or "refused". A probe whose name
// begins with "?" may always be refused, because not every kernel has what it tries.
func Want(t testing.TB, output, verdict string) {
	t.Helper()
	lines, ended := strings.CutSuffix(output, "\nend\n")
	if !ended {
		t.Fatalf("the probes did not all run:\n%s", output)
	}
	for line := range strings.SplitSeq(lines, "\n") {
		if !strings.HasSuffix(line, ": "+verdict) && (verdict == "refused" || !strings.HasPrefix(line, "?")) {
			t.Errorf("want %s; got %s", verdict, line)
		}
	}
}
