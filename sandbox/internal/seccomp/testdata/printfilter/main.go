// This prints the Landlock posture's filter for each ABI of Landlock that changes it.
package main

import (
	"encoding/json"
	"log"
	"os"

	"golang.org/x/net/bpf"

	"github.com/postern/postern/sandbox/internal/syscallproxy"
)

func main() {
	var programs [][]bpf.RawInstruction
	for _, abi := range []int{2, 3, 6} {
		raw, err := bpf.Assemble(syscallproxy.Filter(syscallproxy.Options{LandlockABI: abi, Execs: true, Process: 70, Thread: 71}))
		if err != nil {
			log.Fatal(err)
		}
		programs = append(programs, raw)
	}
	if err := json.NewEncoder(os.Stdout).Encode(programs); err != nil {
		log.Fatal(err)
	}
}
