// Package escapeprobe is a test's neighbour on the host, and what a confined process might try on it.
package escapeprobe

import (
	_ "embed" // for Script
	"strings"
	"testing"
)

// Script is a Python program that takes a role and two directories: one of the host's own, and one that the sandbox may write to.
//
// As "host" it makes files and sockets, prints a line, and lives until its stdin ends. As "outside" it tries to
// reach those, and as "inside" it does work that must succeed. Either prints a line for each probe.
//
//go:embed probes.py
var Script string

// Want wants each line of a role's output to end in a verdict: "works" or "refused".
// A probe whose name begins with "?" may be refused anywhere, as a kernel need not have what it tries.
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
