package payload

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

const (
	lfsType = "application/vnd.git-lfs+json"
	// refusedCode is outside the range that JSON-RPC and MCP keep for themselves.
	refusedCode = http.StatusForbidden
)

// A Refusal is an HTTP response that carries an error in the client's own protocol, so that the client shows
// it to its user.
type Refusal struct {
	Status int
	Type   string
	Body   []byte
	// AfterUpload is true if the client reads no response until it has sent its whole body.
	AfterUpload bool
}

// A refuser formats a refusal for one protocol. why is a short reason, and text is the full message.
type refuser func(why, text string) Refusal

// Refuse returns a refusal in the request's own protocol, or false if there is none and plain text must do.
func (c *Content) Refuse(why, text string) (Refusal, bool) {
	all := c.all()
	// Of several readings, the one without an error is the client's protocol.
	i := max(0, slices.IndexFunc(all, func(r *Reading) bool { return r.Fault == nil }))
	if len(all) == 0 || all[i].refuser == nil {
		return Refusal{}, false
	}
	return all[i].refuser(why, strings.TrimSpace(text)), true
}

type problem struct {
	Code    int    `json:"code,omitempty"`
	Message string `json:"message"`
}

func inJSON[T any](mediaType string, value T) Refusal {
	body, _ := json.Marshal(value) // it is made of strings and valid JSON
	return Refusal{Status: http.StatusForbidden, Type: mediaType, Body: append(body, '\n')}
}

func refuseLFS(_, text string) Refusal { return inJSON(lfsType, problem{Message: text}) }

func refuseGraphQL(_, text string) Refusal {
	return inJSON("application/json", map[string][]problem{"errors": {{Message: text}}})
}

type mcpRefuser struct {
	ids   []json.RawMessage // of the requests
	batch bool
}

func (v mcpRefuser) refuse(_, text string) Refusal {
	type answer struct {
		Version string          `json:"jsonrpc"`
		ID      json.RawMessage `json:"id"`
		Error   problem         `json:"error"`
	}
	answers := make([]answer, max(1, len(v.ids)))
	for i := range answers {
		if answers[i] = (answer{Version: "2.0", Error: problem{refusedCode, text}}); v.ids != nil {
			answers[i].ID = v.ids[i]
		}
	}
	if v.batch && v.ids != nil {
		return inJSON("application/json", answers)
	}
	return inJSON("application/json", answers[0])
}

type pushRefuser struct {
	refs     []Ref
	sideBand bool
}

// refuse rejects each ref. Under any status but 200 git would show only the number.
func (v pushRefuser) refuse(why, text string) Refusal {
	const (
		flush          = "0000"
		data, progress = "\x01", "\x02"
		maxReason      = 300
	)
	packet := func(to []byte, line string) []byte { return fmt.Appendf(to, "%04x%s", len(line)+4, line) }
	if len(v.refs) > maxLoggedRefs {
		why = "refused"
	}
	report := packet(nil, "unpack ok\n")
	for _, ref := range v.refs {
		report = packet(report, fmt.Sprintf("ng %s postern: %.*s\n", ref.Name, maxReason, why))
	}
	body := slices.Concat(report, []byte(flush))
	if v.sideBand {
		banded := packet(nil, fmt.Sprintf("%s%.4000s\n", progress, text))
		for part := range slices.Chunk(body, maxPacket-len(flush)-len(data)) {
			banded = packet(banded, data+string(part))
		}
		body = slices.Concat(banded, []byte(flush))
	}
	return Refusal{Status: http.StatusOK, Type: "application/x-git-receive-pack-result", Body: body, AfterUpload: true}
}
