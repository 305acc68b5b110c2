package policy

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/internal/format/payload"
)

// A Request is what a policy looks at in an HTTP request.
type Request struct {
	Target Target
	TLS    bool
	Method string
	Path   string // Path is as the client sent it, still escaped, and without the query.
	// Query is as the client sent it. If Header is nil, both are unknown: then a grant with match_query or
	// match_headers does not apply, and such a restriction does.
	Query   string
	Header  http.Header
	HasBody bool
	// Overrides are the methods named in headers such as
	// X-HTTP-Method-Override, which a server may obey in place of Method.
	Overrides []string
	// WebSocket is true if the request asks for an upgrade to WebSocket.
	WebSocket bool
	// Placeholders names the credentials whose placeholders are in the request. It matters only if no rule
	// allows the request, or only rules that add credentials do. It may be nil.
	Placeholders []string
	// Content is what the request asks of a git, GraphQL or MCP server, or nil if that is unknown. With nil,
	// a git, graphql or mcp block allows nothing and adds no secret, and in a deny or ask rule it refuses.
	Content *Content
}

// Content is what a request asks of a git, GraphQL or MCP server: the refs that it pushes, and its
// operations. Package proxy reads it from the body. Other callers use DescribeContent.
type Content payload.Content

// Protocols is a set of the protocols git, GraphQL and MCP. Zero is the empty set.
type Protocols payload.Protocol

// DescribeContent returns the content of a request with these refs and operations, which are written
// as in a test block. It returns nil if both lists are empty.
func DescribeContent(refs, operations []string) (*Content, error) {
	c, err := payload.Described(refs, operations)
	return (*Content)(c), err
}

func (c *Content) in(p payload.Protocol) *payload.Reading { return (*payload.Content)(c).In(p) }

// overridden reports whether an override header names a method other than the request's own.
func (q *Request) overridden() bool {
	return slices.ContainsFunc(q.Overrides, func(m string) bool { return !strings.EqualFold(m, q.Method) })
}

// ParseRequest reads "[METHOD] URL" or "HOST[:PORT]". The second form stands
// for a connection, by default to port 443, and leaves Method empty. Nothing is
// known of the body of a POST. A ws:// or wss:// URL stands for a WebSocket.
func ParseRequest(text string) (Request, error) {
	var q Request
	words := strings.Fields(text)
	if len(words) == 2 && httpguts.ValidHeaderFieldName(words[0]) && strings.Contains(words[1], "/") {
		q.Method, words = strings.ToUpper(words[0]), words[1:]
	}
	if len(words) != 1 {
		return Request{}, fmt.Errorf(`%q is not a request: write "GET https://host/path" or "host:port"`, text)
	}
	scheme, rest, isURL := strings.Cut(words[0], "://")
	var err error
	if !isURL {
		if strings.Contains(words[0], "/") {
			return Request{}, errors.New("a URL needs its scheme, as in https://" + words[0])
		}
		q.Target, err = ParseTarget(words[0], 443)
		return q, err
	}
	port := schemePort(scheme)
	if port == 0 {
		return Request{}, fmt.Errorf("%s:// is not HTTP: write host:port for other protocols", scheme)
	}
	rest, _, _ = strings.Cut(rest, "#")
	rest, query, _ := strings.Cut(rest, "?")
	authority, path, _ := strings.Cut(rest, "/")
	q.TLS, q.Path, q.Query, q.Header = port == 443, "/"+path, query, http.Header{}
	q.WebSocket = strings.HasPrefix(strings.ToLower(scheme), "ws")
	if q.Method == "" {
		q.Method = "GET"
	}
	q.Content = (*Content)(payload.OfURL(q.Method, q.Path, query))
	q.Target, err = ParseTarget(authority[strings.LastIndexByte(authority, '@')+1:], port)
	return q, err
}

// Explain decides what ParseRequest returned: a request, or a connection if q.Method is empty.
func (p *Policy) Explain(q Request) Decision {
	connection := p.DecideConnection(q.Target)
	if q.Method == "" {
		return connection
	}
	d := p.DecideRequest(q)
	d.Inspect = connection.Inspect
	return d
}
