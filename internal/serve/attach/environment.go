package attach

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/postern/postern/internal/session/clientenv"
	"github.com/postern/postern/internal/session/sandboxapi"
)

const pathSeparator = string(os.PathListSeparator)

// variables returns those that attach sets, but for the two search paths. Each step overrides those before.
func (a *attachment) variables(kit sandboxapi.Kit) clientenv.Variables {
	env := clientenv.Variables{"POSTERN_SOCKET": a.socket, "POSTERN_RUN": kit.Run}
	env.UseDoor(a.door.String())
	env.Trust(a.files.path(clientenv.Bundle))
	maps.Copy(env, kit.Set)
	maps.Copy(env, kit.Placeholders)
	return env
}

// environment returns the command's whole environment. What a container was given is meant for it, and is kept.
func (a *attachment) environment(kit sandboxapi.Kit) clientenv.Variables {
	env := clientenv.Variables{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if runtime.GOOS == "windows" {
			name = strings.ToUpper(name) // its PATH is spelled Path
		}
		if name != "" && !clientenv.NamesProxy(name) {
			env[name] = value
		}
	}
	env["PYTHONPATH"] = strings.TrimSuffix(a.files.path(clientenv.PythonDir)+pathSeparator+env["PYTHONPATH"], pathSeparator)
	maps.Copy(env, a.variables(kit))
	env["PATH"] = cmp.Or(env["PATH"], clientenv.DefaultPath) + pathSeparator + a.files.path(binDir)
	return env
}

// script makes the same changes to the environment of a POSIX shell.
func (a *attachment) script(kit sandboxapi.Kit) []byte {
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	text := fmt.Appendf([]byte(scriptMark), "unset ALL_PROXY all_proxy\nexport PYTHONPATH=%s\"${PYTHONPATH:+:$PYTHONPATH}\"\n", quote(a.files.path(clientenv.PythonDir)))
	env := a.variables(kit)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		text = fmt.Appendf(text, "export %s=%s\n", name, quote(env[name]))
	}
	return fmt.Appendf(text, "export PATH=\"$PATH\":%s\n", quote(a.files.path(binDir)))
}
