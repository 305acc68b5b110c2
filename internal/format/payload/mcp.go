package payload

import (
	"encoding/base64"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Call is the method of MCP that calls a tool.
const Call = "tools/call"

// These name the MCP messages that have no method. No real method can have such a name.
const (
	stream   = "(stream)"
	closing  = "(close)"
	response = "(response)"
)

const maxMCP = 4 << 20

// IsHousekeeping reports whether an MCP operation only keeps a session going, lists what the server offers,
// or follows up an earlier call.
func (o Operation) IsHousekeeping() bool {
	switch o.Kind {
	case stream, closing, response, "initialize", "server/discover", "ping", "logging/setLevel", "subscriptions/listen",
		"tools/list", "prompts/list", "resources/list", "resources/templates/list",
		"tasks/get", "tasks/result", "tasks/update", "tasks/cancel":
		return true
	}
	return strings.HasPrefix(o.Kind, "notifications/")
}

func isMethod(s string) bool { return isWord(s, "/_-.$") && !strings.Contains(s, "..") }

func (q Request) readMCP(r *Reading) error {
	for pair := range strings.FieldsFuncSeq(q.Query, func(r rune) bool { return r == '&' || r == ';' }) {
		// A session's id and a server's options go here, but some frameworks merge the URL's parameters with the body's.
		name, _, _ := strings.Cut(pair, "=")
		name, err := url.QueryUnescape(name)
		outer, _, _ := strings.Cut(strings.TrimLeft(name, "."), ".") // to some, params.name is a member of params
		if err != nil || !isWord(name, "_-.") || slices.Contains([]string{"method", "params", "name", "json", "jsonrpc"}, loosely(outer)) {
			return errors.New("its URL has a parameter that could change the message")
		}
	}
	switch {
	case q.Method == http.MethodGet:
		return q.addMessage(r, stream, "")
	case q.Method == http.MethodDelete:
		return q.addMessage(r, closing, "")
	case q.Method != http.MethodPost:
		return errors.New("MCP is sent with GET, POST or DELETE")
	case q.mediaType() != "application/json":
		return errors.New("its Content-Type is not application/json, in UTF-8")
	}
	var v mcpRefuser
	err := q.whole(maxMCP, func(text []byte) (err error) {
		v.batch, err = eachMessage(text, func(o object) error {
			if id := o["id"]; id != nil && len(id) <= maxName && o["method"] != nil {
				v.ids = append(v.ids, id)
			}
			return q.readMessage(r, o)
		})
		return err
	})
	r.refuser = v.refuse
	return err
}

func (q Request) readMessage(r *Reading, o object) error {
	method := o.text("method")
	switch {
	case o.hasOnly("jsonrpc", "id", "result", "error") && (o["result"] != nil || o["error"] != nil):
		return q.addMessage(r, response, "")
	case !o.hasOnly("jsonrpc", "id", "method", "params") || !isMethod(method) || method != Call && loosely(method) == Call:
		return errors.New("it is not a message of JSON-RPC")
	case method != Call:
		return q.addMessage(r, method, "")
	}
	parameters, err := readObject(o["params"])
	if err != nil {
		return err
	}
	name := parameters.text("name")
	if name == "" || name != strings.TrimSpace(name) || !isPrintable(name) {
		return errors.New("it does not plainly name a tool")
	}
	return q.addMessage(r, Call, name)
}

// addMessage also looks at the headers that repeat a message, by which a gateway may route it.
func (q Request) addMessage(r *Reading, method, tool string) error {
	differs := func(header, want string) bool {
		return slices.ContainsFunc(q.Header[header], func(value string) bool { return headerText(value) != want })
	}
	if differs("Mcp-Method", method) || method == Call && differs("Mcp-Name", tool) {
		return errors.New("its Mcp-Method or Mcp-Name header disagrees with its body")
	}
	return r.add(method, tool)
}

// headerText undoes the wrapping that MCP gives to what a header can't hold.
func headerText(value string) string {
	inner, begins := strings.CutPrefix(value, "=?base64?")
	if inner, ends := strings.CutSuffix(inner, "?="); begins && ends {
		if text, err := base64.StdEncoding.DecodeString(inner); err == nil {
			return string(text)
		}
	}
	return value
}

func isPrintable(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) })
}
