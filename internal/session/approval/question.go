// Package approval keeps the questions that wait for the user, and puts them to an approver.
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

// maxContents is more than an event's refs and operations can be.
const maxContents = 1 << 18

// SharedRun is how long an answer for the run lasts among replicas, whose runs come and go.
const SharedRun = 24 * time.Hour

// A Question is what approvals --json prints, and what an approver is sent.
// Host, Method, Path, Refs, Operations, Hosts, Purpose and Program come from the sandbox.
type Question struct {
	ID        string     `json:"id"`
	Run       string     `json:"run"`
	Workspace string     `json:"workspace"`
	Time      time.Time  `json:"time"`
	Expires   time.Time  `json:"expires"`
	Kind      audit.Kind `json:"kind"` // connect, http or Plan

	Client  string `json:"client,omitempty"`  // of a gateway; a lasting answer is for it alone
	Replica string `json:"replica,omitempty"` // the host's name, if the gateway has a database

	Host   string `json:"host,omitempty"`
	Port   uint16 `json:"port,omitempty"`
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`

	Refs       []string `json:"refs,omitempty"`       // as in the log
	Operations []string `json:"operations,omitempty"` // as in the log
	WebSocket  bool     `json:"websocket,omitempty"`

	Hosts   []string `json:"hosts,omitempty"`   // of a Plan
	Purpose string   `json:"purpose,omitempty"` // of a Plan

	Program     string   `json:"program,omitempty"`
	Message     string   `json:"message"` // why it is asked
	Rule        string   `json:"rule,omitempty"`
	Source      string   `json:"source,omitempty"`
	Credentials []string `json:"credentials,omitempty"` // that would be used
	Waiting     int      `json:"waiting"`               // how many clients wait for the answer
	// Grant is the rule that approving for the run, or always, adds. If it is
	// empty no rule can say this, and the answer can only be for once.
	Grant string `json:"grant,omitempty"`
}

// Subject says what is asked for, in text that is safe on a terminal.
func (q *Question) Subject() string {
	if q.Kind == Plan {
		return textfile.Printable(strings.Join(q.Hosts, ", "))
	}
	s := explain.Subject(&audit.Event{Host: q.Host, Port: q.Port, Method: q.Method, Path: q.Path, WebSocket: q.WebSocket, Refs: q.Refs, Operations: q.Operations})
	if q.Method != "" && s != q.FullSubject() {
		s += "… (cut short; see postern approvals)" // the rest could be /../ and another path
	}
	return s
}

// FullSubject is the Subject with nothing cut, for where the question is answered.
func (q *Question) FullSubject() string {
	if q.Method == "" {
		return q.Subject()
	}
	return textfile.Printable(q.Method + " " + net.JoinHostPort(q.Host, strconv.Itoa(int(q.Port))) + q.Path + q.Contents())
}

// Contents is what the request's body asks for, to follow its path.
func (q *Question) Contents() string {
	contents := explain.Contents(q.Refs, q.Operations, maxContents)
	if q.WebSocket {
		contents += " (WebSocket)"
	}
	return contents
}

// Summary is the Subject, its client and the credentials that would be used.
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

// An Answer ends a question.
type Answer struct {
	Decision audit.Decision `json:"decision"` // Allow or Deny
	// Scope is by default Once, and for the approval of a Plan ForRun.
	Scope audit.Scope `json:"scope,omitempty"`
	By    string      `json:"by,omitempty"`
}
