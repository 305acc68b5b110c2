// Package testnet gives tests an internet of their own, without root.
//
// Seal restarts the test binary in new user, mount and network namespaces, so that nothing in it can reach
// the machine's network. Each test then makes a Net, which has two sides. Programs run on the near side. The
// far side has a DNS server and HTTP origins, and records all that arrives.
package testnet

import (
	"os"
	"testing"
)

// Skip skips a test and says why. In CI, where everything must run, it fails it.
func Skip(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal("may not be skipped in CI: " + why)
	}
	t.Skip(why)
}
