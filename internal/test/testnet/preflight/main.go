// Command preflight says in one line what keeps the sandbox's tests from running on this machine, if anything does.
package main

import (
	"fmt"

	"github.com/postern/postern/internal/cli/doctor"
)

func main() { fmt.Print(doctor.TestAdvice()) }
