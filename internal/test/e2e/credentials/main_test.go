//go:build linux

// Package credentials tests API keys, SSH keys, AWS and GitHub App credentials, the secret store
// and other secret sources, and the scrubbing of responses.
package credentials

import (
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m, "python3") }
