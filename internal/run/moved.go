package run

import (
	"github.com/postern/postern/internal/serve"
	"github.com/postern/postern/internal/session"
)

// These names have moved to packages session and serve.

// Failed is session.Failed.
const Failed = session.Failed

// These are the functions of the same names in session and serve.
var (
	CheckSources = session.CheckSources
	GuardHost    = session.GuardHost
	OpenDatabase = serve.OpenDatabase
)
