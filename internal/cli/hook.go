package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/agent/hook"
	"github.com/postern/postern/internal/agent/toolgate"
	"github.com/postern/postern/internal/session/sandboxapi"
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

// answerHook answers in time, whatever stalls: the input, a file or the run.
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
	case <-time.After(hook.Patience):
		return fmt.Errorf("the request or its answer took more than %s", hook.Patience)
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

// askRun has the run judge a call. Trust can't be checked inside, so a file
// that the run did not load can only restrict commands further.
func askRun(socket sandboxapi.Socket, call hook.Call, file string) (hook.Answer, error) {
	call.Policy = file
	ruling, err := socket.Judge(call)
	if err != nil || file == "" || call.Command == "" || ruling.Loaded {
		return ruling.Answer, err
	}
	p, pol, err := loadPolicy(file)
	if err != nil {
		return hook.Answer{}, err
	}
	other, _ := toolgate.Gate{Policy: pol, Project: p}.Judge(hook.Call{Command: call.Command, CanAsk: call.CanAsk})
	if hook.Stricter(other.Decision, ruling.Decision) {
		return other, nil
	}
	return ruling.Answer, nil
}
