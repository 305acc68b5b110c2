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

// variables returns the variables that attach sets, except PATH and PYTHONPATH. Later ones override earlier ones.
func (a *attachment) variables(setup sandboxapi.Setup) clientenv.Variables {
	env := clientenv.Variables{"POSTERN_SOCKET": a.socket, "POSTERN_RUN": setup.Run}
	env.UseProxy(a.proxy.String())
	env.Trust(a.files.path(clientenv.Bundle))
	maps.Copy(env, setup.Set)
	maps.Copy(env, setup.Placeholders)
	return env
}

// environment returns the command's whole environment. Unlike run, attach keeps the inherited
// variables, since whoever started the container meant them for it.
func (a *attachment) environment(setup sandboxapi.Setup) clientenv.Variables {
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
	maps.Copy(env, a.variables(setup))
	env["PATH"] = cmp.Or(env["PATH"], clientenv.DefaultPath) + pathSeparator + a.files.path(binDir)
	return env
}

// script makes the same changes to the environment of a POSIX shell.
func (a *attachment) script(setup sandboxapi.Setup) []byte {
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	text := fmt.Appendf([]byte(scriptMark), "unset ALL_PROXY all_proxy\nexport PYTHONPATH=%s\"${PYTHONPATH:+:$PYTHONPATH}\"\n", quote(a.files.path(clientenv.PythonDir)))
	env := a.variables(setup)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		text = fmt.Appendf(text, "export %s=%s\n", name, quote(env[name]))
	}
	return fmt.Appendf(text, "export PATH=\"$PATH\":%s\n", quote(a.files.path(binDir)))
}
