package run

import (
	"cmp"
	"maps"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/postern/postern/internal/session/clientenv"
	"github.com/postern/postern/internal/util/glob"
	"github.com/postern/postern/sandbox"
)

// alwaysPassed say who the user is and how the terminal works, and hold no secret.
var alwaysPassed = []string{
	"PATH", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "TZ",
	"LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME",
	"TERM", "COLORTERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "COLUMNS", "LINES",
	"NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "EDITOR", "VISUAL", "PAGER",
}

// environment returns the command's whole environment. Each step overrides those before.
func (s *session) environment(door net.Addr, furnished map[string]string) []string {
	wanted := s.policy.Environment()
	env := clientenv.Variables{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		passed := slices.Contains(alwaysPassed, name) ||
			slices.ContainsFunc(wanted.Pass, func(pattern string) bool { return glob.New(pattern).Match(name) })
		if passed && !clientenv.NamesProxy(name) {
			env[name] = s.mask(value)
		}
	}
	for _, name := range wanted.Secret {
		delete(env, name)
	}

	env.UseDoor(door.String())
	maps.Copy(env, furnished)
	env["HOME"], env["PWD"] = s.project.Home, s.project.Dir
	env["POSTERN_SOCKET"], env["POSTERN_RUN"] = sandbox.SocketPath, s.id
	maps.Copy(env, wanted.Set)
	env["PATH"] = cmp.Or(env["PATH"], clientenv.DefaultPath) + ":" + sandbox.BinDir
	if s.shimStore != "" {
		env["PATH"] = shimDir + ":" + env["PATH"]
	}
	maps.Copy(env, s.broker.Placeholders())
	return env.List()
}
