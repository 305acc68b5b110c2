package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/postern/postern/internal/agent/hook"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
)

const maxAgentSettings = 16 << 20

func installHook(w io.Writer, agent hook.Agent, file string) error {
	if os.Getenv("POSTERN_RUN") != "" {
		return errors.New("install the hook outside the sandbox; each run then carries it in")
	}
	p, pol, err := loadPolicy(file)
	if err != nil {
		return err
	}
	program, err := hook.Program()
	if err != nil {
		return err
	}
	flags := ""
	if file != "" {
		flags = " --policy " + explain.ShellQuote(p.Abs(file))
	}
	path := agent.UserSettings(p.Home)
	changed, err := editSettings(path, func(settings []byte) ([]byte, error) { return agent.Install(settings, agent.Command(program, flags)) })
	switch {
	case err != nil:
		return fmt.Errorf("can't add the hook to %s: %w\n  the file is unchanged; mend it and try again", p.Show(path), err)
	case changed:
		fmt.Fprintf(w, "added the hook to %s; it applies to new sessions, in a sandbox or not\n", p.Show(path))
	default:
		fmt.Fprintf(w, "the hook is already in %s\n", p.Show(path))
	}
	if settings, _ := os.ReadFile(path); agent != hook.Gemini && !json.Valid(settings) {
		fmt.Fprintln(w, "the file has a comment or a trailing comma; remove it, or the agent may skip the whole file")
	}
	if agent == hook.Codex {
		fmt.Fprintln(w, "outside a sandbox, Codex skips it until you trust it there with /hooks")
	}
	if len(pol.CommandRules()) == 0 {
		fmt.Fprintln(w, "the policy here has no commands block, so only file and fetch tools are judged")
	}
	return nil
}

// editSettings keeps a file's mode, and a link to it.
func editSettings(path string, edit func([]byte) ([]byte, error)) (changed bool, err error) {
	route, err := fspath.Resolve(path)
	if err != nil {
		return false, err
	}
	var before []byte
	mode := fs.FileMode(0o600)
	if info, err := os.Stat(route.Real); err == nil {
		mode = info.Mode().Perm()
		if before, err = textfile.Read(route.Real, maxAgentSettings); err != nil {
			return false, err
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	after, err := edit(before)
	if err != nil || bytes.Equal(before, after) {
		return false, err
	}
	return true, atomicfile.Write(route.Real, after, mode)
}
