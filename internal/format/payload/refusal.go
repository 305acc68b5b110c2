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

// A Refusal is an answer that the client's own protocol shows to its user.
type Refusal struct {
	Status int
	Type   string
	Body   []byte
	// AfterUpload says that the client reads no answer until it has sent all.
	AfterUpload bool
}

// A voice puts a refusal into one protocol's terms. why is a short line, and text all that there is to say.
type voice interface {
	refuse(why, text string) Refusal
}

// Refuse reports false if plain text is the best there is.
func (c *Content) Refuse(why, text string) (Refusal, bool) {
	all := c.all()
	// Of several readings, the one that made sense is the client's.
	i := max(0, slices.IndexFunc(all, func(r *Reading) bool { return r.Fault == nil }))
	if len(all) == 0 || all[i].voice == nil {
		return Refusal{}, false
	}
	return all[i].voice.refuse(why, strings.TrimSpace(text)), true
}

type problem struct {
	Code    int    `json:"code,omitempty"`
	Message string `json:"message"`
}

func inJSON[T any](mediaType string, value T) Refusal {
	body, _ := json.Marshal(value) // it is made of strings and valid JSON
	return Refusal{Status: http.StatusForbidden, Type: mediaType, Body: append(body, '\n')}
}

type lfsVoice struct{}

func (lfsVoice) refuse(_, text string) Refusal { return inJSON(lfsType, problem{Message: text}) }

type graphQLVoice struct{}

func (graphQLVoice) refuse(_, text string) Refusal {
	return inJSON("application/json", map[string][]problem{"errors": {{Message: text}}})
}

type mcpVoice struct {
	ids   []json.RawMessage // of the requests
	batch bool
}

func (v mcpVoice) refuse(_, text string) Refusal {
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

type pushVoice struct {
	refs     []Ref
	sideBand bool
}

// refuse rejects each ref. Under any status but 200 git would show only the number.
func (v pushVoice) refuse(why, text string) Refusal {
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
