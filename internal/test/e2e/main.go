//go:build linux

// Package e2e is the harness of the end-to-end tests, which run the real binary with real clients
// in a sealed network. The tests are in the directories below, one package for each area.
//
// A test gets a [World] from [EachUser] or [NewWorld], runs commands in it, and checks each [Result]:
//
//	e2e.EachUser(t, func(w *e2e.World) {
//		w.Inside("curl -sS https://docs.test/").Fails().Says("postern: blocked")
//		w.Inside("curl -sS https://docs.test/", "--allow", "docs.test").Succeeds()
//	})
//
// A test of a barrier has a control: the same probe succeeds outside postern, or inside once the
// policy grants it. A helper that only one area uses belongs in that area.
package e2e

import (
	"errors"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/postern/postern/internal/test/testnet"
)

const binaryVariable = "POSTERN_TEST_BINARY"

// areaPrograms are the programs that every test of this area needs.
var areaPrograms []string

// Binary returns the path of the postern under test.
func Binary() string { return os.Getenv(binaryVariable) }

// Main is an area's TestMain. It builds postern, unless POSTERN_TEST_BINARY names one, and runs
// the tests in a sealed network. They skip unless curl and the given programs are installed.
func Main(m *testing.M, programs ...string) {
	areaPrograms = append([]string{"curl"}, programs...)
	if Binary() != "" {
		os.Exit(testnet.Seal(m))
	}
	dir, err := os.MkdirTemp("", "postern-bin")
	if err != nil {
		log.Fatal(err)
	}
	path, status := filepath.Join(dir, "postern"), 1
	build := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", path, "../../../../cmd/postern")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	if err := errors.Join(build.Run(), os.Chmod(dir, 0o755), os.Chmod(path, 0o755), os.Setenv(binaryVariable, path)); err != nil {
		log.Print(err)
	} else {
		status = testnet.Seal(m)
	}
	os.RemoveAll(dir)
	os.Exit(status)
}
