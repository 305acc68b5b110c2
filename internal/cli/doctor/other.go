//go:build !linux

package doctor

import "runtime"

// Gather reads this machine's facts.
func Gather() Facts { return Facts{OS: runtime.GOOS} }

// Examine has no steps to try outside Linux. Its report says what works here instead.
func Examine(string) Report {
	linux := "a Linux container or VM"
	if runtime.GOOS == "windows" {
		linux = "WSL 2, or " + linux
	}
	return Report{Version: formatVersion, Machine: Gather().Machine(), Checks: []Check{}, Verdict: "postern run needs Linux: use it in " + linux +
		". What works here: postern serve, as the proxy for an agent in a container, and the commands for policies, secrets, approvals and logs."}
}

// TestAdvice returns "", since the tests that need namespaces are built only on Linux.
func TestAdvice() string { return "" }
