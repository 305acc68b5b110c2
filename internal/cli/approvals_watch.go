package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/session/approval"
	"github.com/postern/postern/internal/util/platform"
)

const (
	questionPoll = 200 * time.Millisecond
	// promptPause is how long what is typed still counts as meant for the question before.
	promptPause = 500 * time.Millisecond
)

// watchQuestions shows each question once, until that fails.
func watchQuestions(in *inbox, stderr io.Writer, show func(approval.Question) error) error {
	shown := map[string]time.Time{}
	for failing := false; ; {
		questions, err := in.questions()
		if err != nil && !failing {
			fmt.Fprintf(stderr, "postern: %v\n", err)
		}
		failing = err != nil
		i := slices.IndexFunc(questions, func(q approval.Question) bool { return shown[q.ID].IsZero() })
		if i < 0 {
			for id, expires := range shown {
				if time.Since(expires) > time.Hour {
					delete(shown, id)
				}
			}
			time.Sleep(questionPoll)
			continue
		}
		shown[questions[i].ID] = questions[i].Expires
		if err := show(questions[i]); err != nil {
			return err
		}
	}
}

// askAtTerminal puts a question at the terminal, until it is answered there or elsewhere.
func askAtTerminal(w io.Writer, in *inbox, q approval.Question) error {
	fmt.Fprintln(w)
	if err := printQuestion(w, in.project, q, false); err != nil {
		return err
	}
	choices := map[string]approval.Answer{
		"o": {Decision: audit.Allow, Scope: audit.Once}, "r": {Decision: audit.Allow, Scope: audit.ForRun},
		"a": {Decision: audit.Allow, Scope: audit.Always}, "y": {Decision: audit.Allow}, "n": {Decision: audit.Deny},
	}
	for long, short := range map[string]string{"once": "o", "yes": "y", "run": "r", "always": "a", "no": "n", "reject": "n"} {
		choices[long] = choices[short]
	}
	once := "[o]nce, "
	if q.Kind == approval.Plan {
		once = ""
	}
	time.Sleep(promptPause)
	platform.DiscardInput(os.Stdin)
	for {
		fmt.Fprintf(w, "Allow it? %sfor the [r]un, [a]lways, [n]o, [s]kip: ", once)
		line, err := readAnswer(in, q.ID)
		switch a, known := choices[line]; {
		case errors.Is(err, io.EOF):
			return exit{}
		case err != nil:
			fmt.Fprintf(w, "\n%v\n", err)
			return nil
		case line == "s" || line == "skip":
			return nil
		case known:
			if err = answer(w, in, q.ID, a); err == nil {
				return nil
			}
			fmt.Fprintln(w, err)
		}
	}
}

// readAnswer reads a line, unless the question ends first.
func readAnswer(in *inbox, id string) (string, error) {
	waiting := func() bool {
		all, err := in.questions()
		return err != nil || slices.ContainsFunc(all, func(q approval.Question) bool { return q.ID == id })
	}
	for waiting() {
		if platform.WaitForInput(os.Stdin, questionPoll) {
			line := make([]byte, 256)
			n, err := os.Stdin.Read(line)
			if err != nil {
				return "", io.EOF
			}
			return strings.ToLower(strings.TrimSpace(string(line[:n]))), nil
		}
	}
	return "", fmt.Errorf("%s is no longer waiting", id)
}
