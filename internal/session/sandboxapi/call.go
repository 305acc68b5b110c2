package sandboxapi

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/agent/hook"
)

const (
	maxCall  = 2 << 20
	maxNames = 2000 // of files and URLs, in one call
	maxPath  = 4096
	// readTimeout is how long a large call that stalls can keep the next one waiting.
	readTimeout = 5 * time.Second
)

// However many calls come at once, they get one core, and the memory of one large call.
var judging, reading sync.Mutex

func (d Desk) serveCall(w http.ResponseWriter, r *http.Request) {
	ruling, status, err := d.rule(w, r)
	if err != nil {
		http.Error(w, err.Error(), status)
		return
	}
	_ = json.NewEncoder(w).Encode(ruling) // a client that gets no ruling refuses
}

// rule writes nothing, so that a client that doesn't read holds no lock.
func (d Desk) rule(w http.ResponseWriter, r *http.Request) (Ruling, int, error) {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBody))
	if err == nil && len(body) == maxBody {
		reading.Lock()
		defer reading.Unlock()
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(readTimeout)) // without one, only large calls wait
		var rest []byte
		rest, err = io.ReadAll(io.LimitReader(r.Body, maxCall))
		body = append(body, rest...)
		if err == nil {
			_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
		}
	}
	if err != nil {
		return Ruling{}, http.StatusBadRequest, fmt.Errorf("can't read the tool call: %w", err)
	}
	judging.Lock()
	defer judging.Unlock()
	call, err := decodeCall(body)
	if err != nil {
		return Ruling{}, http.StatusBadRequest, err
	}
	ruling, err := d.Judge(call)
	return ruling, http.StatusInternalServerError, err
}

func decodeCall(body []byte) (hook.Call, error) {
	// An element that takes no room is counted first: decoded, a list of {} is twenty times its size.
	var sizes struct{ Read, Write, URLs []skipped }
	var call hook.Call
	tooMany := fmt.Errorf("the tool call has more than %d paths and URLs; split it", maxNames)
	if json.Unmarshal(body, &sizes) == nil && len(sizes.Read)+len(sizes.Write)+len(sizes.URLs) > maxNames {
		return call, tooMany
	}
	if err := json.Unmarshal(body, &call); err != nil {
		return call, fmt.Errorf("the tool call is over %d MiB, or not JSON", maxCall>>20)
	}
	names := len(call.URLs)
	for _, p := range slices.Concat(call.Read, call.Write) {
		if names += 1 + len(p.Aliases); p.AnyName(func(name string) bool { return len(name) > maxPath }) {
			return call, fmt.Errorf("the tool call has a path of more than %d bytes", maxPath)
		}
	}
	if names > maxNames {
		return call, tooMany
	}
	return call, nil
}

type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }
