package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/agent/hook"
	"github.com/postern/postern/internal/agent/toolgate"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/session/sandboxapi"
	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/sandbox"
)

func hookCommand() *cobra.Command {
	var file string
	var install bool
	cmd := &cobra.Command{
		Use:   "hook [flags] claude-code|codex|gemini|cursor",
		Short: "Check an agent's tool calls against the policy",
		Long: `Act as an agent's pre-tool hook: read a tool call from standard input, and reply whether the
policy allows it. To add the hook to the agent's settings, give --install.

The hook sees only the agent's own tool calls, so it is no substitute for the sandbox.
On any error it refuses the call, and exits with status 2.`,
		Example:   "  postern hook claude-code --install",
		ValidArgs: []string{string(hook.ClaudeCode), string(hook.Codex), string(hook.Gemini), string(hook.Cursor)},
		Args:      cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return exit{hook.Refused, takes(1, 1)(cmd, args)}
			}
			agent, err := hook.Named(args[0])
			if err != nil {
				return exit{hook.Refused, err}
			}
			err = takes(1, 1)(cmd, args)
			if err == nil && install {
				return installHook(cmd.OutOrStdout(), agent, file)
			} else if err == nil {
				err = answerHook(cmd.InOrStdin(), cmd.OutOrStdout(), agent, file)
			}
			if err != nil {
				err = fmt.Errorf("the hook refuses what it can't judge: %w", err)
				// The status alone is a refusal.
				_ = agent.Reply(cmd.OutOrStdout(), hook.Answer{Decision: audit.Deny, Message: err.Error()})
				return exit{hook.Refused, err}
			}
			return nil
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return exit{hook.Refused, usageError(cmd, err)} })
	cmd.Flags().StringVar(&file, "policy", "", policyFlagHelp)
	cmd.Flags().BoolVar(&install, "install", false, "add the hook to your settings for the agent")
	return cmd
}

// answerHook answers one hook request. It returns within hook.Timeout even if the input, a file or the run
// stalls.
func answerHook(in io.Reader, out io.Writer, agent hook.Agent, file string) error {
	var answer hook.Answer
	done := make(chan error, 1)
	go func() {
		var err error
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("a bug in postern: %v", cause)
			}
			done <- err
		}()
		answer, err = judgeRequest(in, agent, file)
	}()
	select {
	case err := <-done:
		if err != nil {
			return err
		}
		return agent.Reply(out, answer)
	case <-time.After(hook.Timeout):
		return fmt.Errorf("the request or its answer took more than %s", hook.Timeout)
	}
}

func judgeRequest(in io.Reader, agent hook.Agent, file string) (hook.Answer, error) {
	r, err := agent.Read(in, os.Getenv("HOME"))
	if err != nil {
		return hook.Answer{}, err
	}
	if file != "" {
		if file, err = filepath.Abs(file); err != nil {
			return hook.Answer{}, err
		}
	}
	if socket, inside := runSocket(); inside {
		return askRun(socket, r.Call, file)
	}
	// The session's directory comes first, or a cd would leave the project's rules behind.
	if err := os.Chdir(cmp.Or(r.Project, r.Dir)); err != nil && (r.Project != "" || !errors.Is(err, os.ErrNotExist)) {
		return hook.Answer{}, err
	}
	p, pol, err := loadPolicy(file)
	if err == nil {
		err = p.WouldStop(pol, project.Flags{Policy: file})
	}
	if err != nil {
		return hook.Answer{}, err
	}
	answer, _ := toolgate.Gate{Policy: pol, Project: p, Scratch: agent.Scratch(p.Home)}.Judge(r.Call)
	return answer, nil
}

// runSocket finds the run that this process is in, even if an agent has cleared the variables.
func runSocket() (sandboxapi.Socket, bool) {
	if path := os.Getenv("POSTERN_SOCKET"); path != "" {
		return sandboxapi.Socket(path), true
	}
	_, err := os.Lstat(sandbox.SocketPath)
	return sandbox.SocketPath, err == nil || os.Getenv("POSTERN_RUN") != ""
}

// askRun asks the run that this process is in to judge a call. Trust can't be checked inside a sandbox, so a
// policy file that the run did not load can only restrict commands further.
func askRun(socket sandboxapi.Socket, call hook.Call, file string) (hook.Answer, error) {
	call.Policy = file
	result, err := socket.Judge(call)
	if err != nil || file == "" || call.Command == "" || result.Loaded {
		return result.Answer, err
	}
	p, pol, err := loadPolicy(file)
	if err != nil {
		return hook.Answer{}, err
	}
	other, _ := toolgate.Gate{Policy: pol, Project: p}.Judge(hook.Call{Command: call.Command, CanAsk: call.CanAsk})
	if hook.Stricter(other.Decision, result.Decision) {
		return other, nil
	}
	return result.Answer, nil
}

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
	if len(pol.Settings().Commands) == 0 {
		fmt.Fprintln(w, "the policy here has no commands block, so only file and fetch tools are judged")
	}
	return nil
}

// editSettings rewrites an agent's settings file. It keeps the file's mode, and any symbolic link to it.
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
