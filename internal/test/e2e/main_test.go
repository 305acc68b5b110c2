//go:build linux

// Package e2e tests the real binary, with real clients, in a sealed network.
//
// A test of a barrier has a control: the same probe succeeds outside postern,
// or inside once the policy grants it.
package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/postern/postern/internal/test/testnet"
)

// binaryVariable names a postern to test in place of one built here.
const binaryVariable = "POSTERN_TEST_BINARY"

func binary() string { return os.Getenv(binaryVariable) }

func TestMain(m *testing.M) {
	status, err := buildAndRun(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(status)
}

func buildAndRun(m *testing.M) (int, error) {
	if binary() != "" {
		return testnet.Seal(m), nil
	}
	dir, err := os.MkdirTemp("", "postern-bin")
	if err != nil {
		return 1, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "postern")
	build := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", path, "../../../cmd/postern")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	if err := errors.Join(build.Run(), os.Chmod(dir, 0o755), os.Chmod(path, 0o755), os.Setenv(binaryVariable, path)); err != nil {
		return 1, err
	}
	return testnet.Seal(m), nil
}
