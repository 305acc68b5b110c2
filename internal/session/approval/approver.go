package approval

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/platform"
	"github.com/postern/postern/policy"
)

const maxReply = 4 << 10

// Consult sends a question to the policy's approver command or webhook. If there is none, or it gives no
// answer, the Answer is zero and the question stays open for the user.
func Consult(ctx context.Context, a policy.Approver, places secret.Places, q Question) (Answer, error) {
	body, err := json.Marshal(q)
	var reply []byte
	var via string
	switch {
	case err != nil:
	case a.Command != nil:
		via = "command"
		reply, err = runCommand(ctx, a, places.Environ, q, append(body, '\n'))
	case a.URL != "":
		via = "webhook"
		reply, err = callWebhook(ctx, a, places, body)
	}
	if err != nil {
		return Answer{}, err
	}
	answer, err := readReply(reply)
	if answer.Decision != "" {
		answer.By = strings.TrimSuffix(via+":"+answer.By, ":")
	}
	return answer, err
}

// readReply takes one word, or an Answer as JSON. Its error quotes nothing, as a server may echo the token.
func readReply(reply []byte) (a Answer, err error) {
	switch text := strings.TrimSpace(string(reply)); text {
	case "":
	case "allow":
		a = Answer{Decision: audit.Allow}
	case string(audit.Once), string(audit.ForRun), string(audit.Always):
		a = Answer{Decision: audit.Allow, Scope: audit.Scope(text)}
	case "deny", "reject":
		a = Answer{Decision: audit.Deny}
	default:
		if json.Unmarshal(reply, &a) != nil || a.Decision != audit.Allow && a.Decision != audit.Deny ||
			!slices.Contains([]audit.Scope{"", audit.Once, audit.ForRun, audit.Always}, a.Scope) {
			return Answer{}, errors.New(`its answer is none of once, run, always, deny and {"decision": "allow", "scope": "run"}`)
		}
	}
	return a, nil
}

func runCommand(ctx context.Context, a policy.Approver, env []string, q Question, input []byte) ([]byte, error) {
	program, ok := environ.LookPath(env, a.Command[0])
	if !ok {
		return nil, fmt.Errorf("%s was not found", a.Command[0])
	}
	cmd := exec.CommandContext(ctx, program, a.Command[1:]...)
	cmd.Env = append(slices.Clone(env), "POSTERN_QUESTION_ID="+q.ID, "POSTERN_QUESTION="+q.Summary())
	out := new(firstBytes)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.WaitDelay = a.Dir, bytes.NewReader(input), out, time.Second
	// The command gets no terminal, because the sandbox could type an answer there. It is killed when the
	// question or postern ends.
	platform.DetachTree(cmd)
	if err := platform.RunTied(cmd); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return nil, fmt.Errorf("%s failed: %w", a.Command[0], err)
	}
	return out.kept, nil
}

// firstBytes keeps the first maxReply bytes that are written to it, and discards the rest.
type firstBytes struct{ kept []byte }

func (f *firstBytes) Write(p []byte) (int, error) {
	f.kept = append(f.kept, p[:min(len(p), maxReply-len(f.kept))]...)
	return len(p), nil
}

func callWebhook(ctx context.Context, a policy.Approver, places secret.Places, body []byte) ([]byte, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, a.URL, bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("its url is not valid")
	}
	r.Header.Set("Content-Type", "application/json")
	if a.Token != nil {
		token, err := places.Source(a.Token, false).Get(ctx)
		if err != nil {
			return nil, fmt.Errorf("it has no token: %w", err)
		}
		r.Header.Set("Authorization", "Bearer "+token.Reveal())
	}
	patient := *places.Client
	patient.Timeout = 0 // A person may take minutes to answer.
	resp, err := patient.Do(r)
	// Don't pass err on: it has the URL, whose path may be a secret, and may quote the server.
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return nil, fmt.Errorf("%s: %w", r.URL.Host, errno)
	} else if err != nil {
		return nil, fmt.Errorf("%s can't be reached, or is not trusted", r.URL.Host)
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		return io.ReadAll(io.LimitReader(resp.Body, maxReply))
	case http.StatusAccepted, http.StatusNoContent:
		return nil, nil
	}
	return nil, fmt.Errorf("%s answered %d", r.URL.Host, resp.StatusCode)
}
