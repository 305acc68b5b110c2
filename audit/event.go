// Package audit writes, reads and verifies postern's audit log, which records every decision.
//
// Open returns a Writer that appends the events of one run to a file, and Read yields them again. A log has
// one JSON object per line. Each line holds the hash of the line before it, so Verify can detect damage,
// edits and truncation. The file's owner can rewrite every hash, so only a copy kept elsewhere protects
// against them.
//
// docs/reference/log.md describes the format.
package audit

import (
	"strings"
	"time"
)

// version is the format version that this package writes, and the newest that it can read.
const version = 1

// A Kind says what an event is about.
type Kind string

// The kinds of event.
const (
	Run      Kind = "run"      // the first and the last record
	DNS      Kind = "dns"      // a DNS query
	Connect  Kind = "connect"  // a connection
	HTTP     Kind = "http"     // a request
	Login    Kind = "login"    // a log-in to a database
	Token    Kind = "token"    // a credential's token was issued, refreshed or captured
	Result   Kind = "result"   // how the connection or request in Of ended
	Approval Kind = "approval" // the answer to a request for approval
	Policy   Kind = "policy"   // the policy was reloaded, or could not be
	Exec     Kind = "exec"     // a program was started
	File     Kind = "file"     // a file of the workspace changed
	SSH      Kind = "ssh"      // the SSH agent was asked for a signature
	Sign     Kind = "sign"     // git asked for the signature of a commit or a tag
)

// A Door is the entry point through which a client reached the proxy.
type Door string

// The doors.
const (
	ProxyDoor   Door = "proxy"   // the loopback port in HTTP_PROXY
	SocketDoor  Door = "socket"  // the Unix socket
	DirectDoor  Door = "direct"  // a plain connect()
	ExposeDoor  Door = "expose"  // from the host, to a server inside
	GatewayDoor Door = "gateway" // the TLS port of serve --listen
)

// A Decision says whether postern let a lookup, connection, request or other action go ahead.
type Decision string

// The decisions.
const (
	Allow   Decision = "allow"
	Ask     Decision = "ask" // it waits for approval; a later event has the outcome
	Deny    Decision = "deny"
	Monitor Decision = "monitor" // it would be refused, but monitoring lets it through
)

// A Reason is a stable code for why an event happened. docs/reference/log.md explains each one.
type Reason string

// The reasons for a decision. The first seven have the same values as the reasons in package policy.
const (
	ByRule         Reason = "rule"
	NoRule         Reason = "no-rule"
	Expired        Reason = "expired"
	SpecialAddress Reason = "address"
	PlainHTTP      Reason = "plain-http"
	Protocol       Reason = "protocol"
	InvalidInput   Reason = "invalid-input"
	ServerName     Reason = "server-name"
	HostHeader     Reason = "host-header"
	ForeignKey     Reason = "foreign-key"
	Ambiguous      Reason = "ambiguous"
	Leak           Reason = "leak"
	Rate           Reason = "rate"
	Local          Reason = "local"
	Redirect       Reason = "redirect"
	Approved       Reason = "approved"
	Rejected       Reason = "rejected"
	Unanswered     Reason = "unanswered"
	QueueFull      Reason = "queue-full"
	TooMany        Reason = "too-many"
	Control        Reason = "control"
	Limit          Reason = "limit"
	Unidentified   Reason = "unidentified"
	Protected      Reason = "protected"
	Panic          Reason = "panic"
	Quiet          Reason = "quiet"
)

// The reasons for refusing an SSH signature. WrongUser is also given when another user connects to an exposed
// port.
const (
	HostKey   Reason = "host-key"
	WrongUser Reason = "user"
	Unbound   Reason = "unbound"
)

// WrongDatabase is the reason for refusing a database that a credential does not list. A log-in as another user gets
// WrongUser, and one without the placeholder gets ForeignKey.
const WrongDatabase Reason = "database"

// The reasons in a Result whose connection or request failed.
const (
	NoSecret    Reason = "no-secret"
	DNSFailure  Reason = "dns-failure"
	Unreachable Reason = "unreachable"
	Timeout     Reason = "timeout"
	Certificate Reason = "certificate"
	Handshake   Reason = "handshake"
	Abandoned   Reason = "abandoned"
	Upstream    Reason = "upstream-proxy"
	Encoding    Reason = "encoding"
	Broken      Reason = "broken"
)

// The reasons in a Token event.
const (
	Issued    Reason = "issued"
	Refreshed Reason = "refreshed"
	Captured  Reason = "captured"
	TooBroad  Reason = "too-broad"
)

// The reasons in a Policy event.
const (
	Link         Reason = "link"  // the sandbox offered a link, or the user opened one
	Paste        Reason = "paste" // the sandbox asked for the clipboard's image
	Reloaded     Reason = "reloaded"
	Kept         Reason = "kept"    // a bad or untrusted file was ignored, and the old policy stays
	Joined       Reason = "exec"    // postern exec started a program
	Exposed      Reason = "expose"  // a port was published or withdrawn during the run
	Refused      Reason = "refused" // postern share or postern expose was refused
	NeedsRestart Reason = "needs-restart"
	Shared       Reason = "shared"     // the user has shown the sandbox a file, a directory or the clipboard's image
	Bundle       Reason = "bundle"     // which serial of a signed bundle is in use, or that it has expired
	Unrecorded   Reason = "unrecorded" // this machine can't record programs; in a refusal, the log could not be written
)

// A Scope says how long the answer to a request for approval applies.
type Scope string

// The scopes.
const (
	Once   Scope = "once"
	ForRun Scope = "run"
	Always Scope = "always"
)

// A Change says what happened to a file.
type Change string

// The changes.
const (
	Created  Change = "created"
	Modified Change = "modified"
	Deleted  Change = "deleted"
)

// A Phase says whether a Run event is the first or the last event of its run.
type Phase string

// The phases of a run.
const (
	Start Phase = "start"
	End   Phase = "end"
)

// An Event is one line of a log. It has no field for a header value, a query string or a body, so those can't
// be logged by mistake. The Writer fills in V, Time, Run, Seq and Prev.
type Event struct {
	V    int       `json:"v"`
	Time time.Time `json:"time"`
	Run  string    `json:"run"`
	Seq  uint64    `json:"seq"`
	Kind Kind      `json:"kind"`
	Of   uint64    `json:"of,omitempty"`   // the Seq of the decision that this follows from
	Conn uint64    `json:"conn,omitempty"` // in an HTTP event, the Seq of the Connect event whose connection carried it

	Door       Door     `json:"door,omitempty"`
	Decision   Decision `json:"decision,omitempty"`
	Host       string   `json:"host,omitempty"`
	Port       uint16   `json:"port,omitempty"`
	Type       string   `json:"type,omitempty"` // the type of a DNS query, such as "A", or of a sign event's object: "commit", "tag" or "key"
	Method     string   `json:"method,omitempty"`
	Path       string   `json:"path,omitempty"`
	Reason     Reason   `json:"reason,omitempty"`
	Message    string   `json:"message,omitempty"`
	Rule       string   `json:"rule,omitempty"`
	Layer      string   `json:"layer,omitempty"`
	Source     string   `json:"source,omitempty"`
	Credential string   `json:"credential,omitempty"`
	Inspect    bool     `json:"inspect,omitempty"`
	WebSocket  bool     `json:"websocket,omitempty"` // the request asks to upgrade to WebSocket
	Program    string   `json:"program,omitempty"`   // the name that the client's process gives itself
	Client     string   `json:"client,omitempty"`    // the client block that identified a gateway's client

	Refs       []string `json:"refs,omitempty"`       // the refs that a git push would change, or the tag to sign
	Operations []string `json:"operations,omitempty"` // the git, GraphQL or MCP operations in the request
	User       string   `json:"user,omitempty"`       // the account that an SSH signature logs in to, or the committer or tagger
	Object     string   `json:"object,omitempty"`     // the ID of the signed commit or tag, or of the public key that was fetched
	Database   string   `json:"database,omitempty"`   // the database that a log-in asks for, as User
	Count      int      `json:"count,omitempty"`      // how many refusals the event stands for, if not one

	// When no rule allows a request, these say what a new rule needs besides its host, method and path.
	Widens    string   `json:"widens,omitempty"`    // the credential that the rule must name
	Overrides []string `json:"overrides,omitempty"` // the methods in the request's override headers
	Addresses []string `json:"addresses,omitempty"` // the private addresses that the host's other rules allow

	Args   []string `json:"args,omitempty"`
	Dir    string   `json:"dir,omitempty"` // where a program was started
	PID    int      `json:"pid,omitempty"` // the process ID inside the sandbox
	Change Change   `json:"change,omitempty"`

	Question string   `json:"question,omitempty"` // the ID of the request for approval
	Hosts    []string `json:"hosts,omitempty"`    // the hosts that postern request asked for
	Scope    Scope    `json:"scope,omitempty"`
	By       string   `json:"by,omitempty"` // who answered

	Address  string  `json:"address,omitempty"`
	Status   int     `json:"status,omitempty"`
	Sent     int64   `json:"sent,omitempty"`
	Received int64   `json:"received,omitempty"`
	Millis   float64 `json:"ms,omitempty"`

	Phase     Phase    `json:"phase,omitempty"`
	Command   []string `json:"command,omitempty"`
	Workspace string   `json:"workspace,omitempty"`
	Posture   string   `json:"posture,omitempty"`
	Landlock  int      `json:"landlock,omitempty"` // the Landlock ABI version that is enforced
	Policy    string   `json:"policy,omitempty"`   // the policy's hash
	Mode      string   `json:"mode,omitempty"`
	Grants    []string `json:"grants,omitempty"` // what the policy and the flags grant at the start
	Exit      *int     `json:"exit,omitempty"`

	Prev string `json:"prev"`
}

// Blocked reports whether the event records that postern refused something: a lookup,
// connection, request, signature, program or file access. The answer "no" to a question does
// not count, because each request that was waiting for it has a refusal of its own.
func (e *Event) Blocked() bool { return e.Decision == Deny && e.Kind != Approval }

// Unexpected reports whether the event is a refusal that the user should hear of. That is every one but
// those that a quiet rule expects, such as an agent's telemetry.
func (e *Event) Unexpected() bool { return e.Blocked() && e.Reason != Quiet }

// Times returns how many occurrences the event stands for. That is more than one when a flood of
// refusals was logged as a single line with a Count.
func (e *Event) Times() int { return max(e.Count, 1) }

// The log format records these two facts only in Message, so their wording is part of the format.
const (
	MessageForwarded = "forwarded"
	MessageOverride  = "no rule allows the method that an override header asks for"
)

// Forwarded reports whether a DNS query was sent on to a real name server.
func (e *Event) Forwarded() bool { return e.Kind == DNS && e.Message == MessageForwarded }

// OverrideRefused reports whether a rule allows the request's own method, but none allows the
// method in a header such as X-HTTP-Method-Override.
func (e *Event) OverrideRefused() bool { return strings.Contains(e.Message, MessageOverride) }
