// Package approval holds the requests that wait for the user's approval, and passes them to the policy's
// approver. Each waiting request is a Question.
package approval

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/util/textfile"
)

// Plan is the Kind of a question from postern request.
const Plan audit.Kind = "request"

// maxContents is large enough that an event's refs and operations are never cut.
const maxContents = 1 << 18

// maxShownArgs is how many characters of a question's Args its Subject shows.
const maxShownArgs = 200

// SharedRun is how long an answer "for the run" lasts on a gateway with replicas, since they have no single
// run.
const SharedRun = 24 * time.Hour

// A Question is what approvals --json prints, and what an approver is sent.
// Host, Method, Path, Refs, Operations, Args, Hosts, Purpose and Program come from the sandbox.
type Question struct {
	ID        string     `json:"id"`
	Run       string     `json:"run"`
	Workspace string     `json:"workspace"`
	Time      time.Time  `json:"time"`
	Expires   time.Time  `json:"expires"`
	Kind      audit.Kind `json:"kind"` // Kind is connect, http or Plan.

	Client  string `json:"client,omitempty"`  // Client is a gateway's client. A lasting answer applies only to it.
	Replica string `json:"replica,omitempty"` // Replica is the host's name, if the gateway has a database.

	Host   string `json:"host,omitempty"`
	Port   uint16 `json:"port,omitempty"`
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`

	Refs       []string `json:"refs,omitempty"`
	Operations []string `json:"operations,omitempty"`
	WebSocket  bool     `json:"websocket,omitempty"`
	// Args has, as kubectl's arguments, the command of an exec or what a deletion selects.
	Args []string `json:"args,omitempty"`

	Hosts   []string `json:"hosts,omitempty"`   // This is set for a Plan.
	Purpose string   `json:"purpose,omitempty"` // This is set for a Plan.

	Program     string   `json:"program,omitempty"`
	Message     string   `json:"message"` // Message says why approval is needed.
	Rule        string   `json:"rule,omitempty"`
	Source      string   `json:"source,omitempty"`
	Credentials []string `json:"credentials,omitempty"` // Credentials would be added to the request.
	Waiting     int      `json:"waiting"`               // Waiting counts the requests that wait for the answer.
	// Grant is the rule that an approval for the run, or for always, would add. It is empty if no rule can
	// match just this request, which can then be approved only once.
	Grant string `json:"grant,omitempty"`
}

// Subject says what is asked for, in text that is safe on a terminal.
func (q *Question) Subject() string {
	if q.Kind == Plan {
		return textfile.Printable(strings.Join(q.Hosts, ", "))
	}
	s := explain.Subject(&audit.Event{Host: q.Host, Port: q.Port, Method: q.Method, Path: q.Path, WebSocket: q.WebSocket, Refs: q.Refs, Operations: q.Operations})
	if s += textfile.Printable(explain.Shorten(q.arguments(), maxShownArgs)); q.Method != "" && s != q.FullSubject() {
		s += " (cut short; see postern approvals)" // The hidden part could be /../ and another path.
	}
	return s
}

// FullSubject is Subject with nothing cut short. Show it wherever the question is answered.
func (q *Question) FullSubject() string {
	if q.Method == "" {
		return q.Subject()
	}
	return textfile.Printable(q.Method + " " + net.JoinHostPort(q.Host, strconv.Itoa(int(q.Port))) + q.Path + q.Contents())
}

// Contents describes what the request's body asks for. It is printed after the path.
func (q *Question) Contents() string {
	contents := explain.Contents(q.Refs, q.Operations, maxContents)
	if q.WebSocket {
		contents += " (WebSocket)"
	}
	return contents + q.arguments()
}

func (q *Question) arguments() string {
	if q.Args == nil {
		return ""
	}
	return " " + explain.CommandLine(append([]string{"with"}, q.Args...))
}

// Summary returns the Subject, followed by the client and the credentials that would be used.
func (q *Question) Summary() string {
	parts := []string{q.Subject()}
	if q.Client != "" {
		parts = append(parts, textfile.Printable(fmt.Sprintf("for the client %q", q.Client)))
	}
	for _, name := range q.Credentials {
		parts = append(parts, textfile.Printable(fmt.Sprintf("with the credential %q", name)))
	}
	return strings.Join(parts, ", ")
}

// Describe returns the lines that a person must see before answering: the FullSubject, the credentials and the reason.
func (q *Question) Describe() []string {
	lines := []string{q.FullSubject()}
	for _, name := range q.Credentials {
		lines = append(lines, fmt.Sprintf("USES THE CREDENTIAL %q", name))
	}
	switch {
	case q.Purpose != "":
		lines = append(lines, fmt.Sprintf("the sandbox says: %q", q.Purpose))
	case q.Source != "":
		lines = append(lines, fmt.Sprintf("%s (%s)", q.Message, q.Source))
	default:
		lines = append(lines, q.Message)
	}
	return lines
}

// An Answer is the user's reply to a question.
type Answer struct {
	Decision audit.Decision `json:"decision"` // Decision is Allow or Deny.
	// Scope defaults to Once, or to ForRun for the approval of a Plan.
	Scope audit.Scope `json:"scope,omitempty"`
	By    string      `json:"by,omitempty"`
}
