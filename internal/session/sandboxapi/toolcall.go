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
	maxNames = 2000 // maxNames bounds the files and URLs in one tool call.
	maxPath  = 4096
	// readTimeout bounds how long a stalled large request can block the next one.
	readTimeout = 5 * time.Second
)

// These locks keep any number of tool calls to one core, and to the memory of one large call.
var judging, reading sync.Mutex

func (h Handler) serveCall(w http.ResponseWriter, r *http.Request) {
	result, status, err := h.decide(w, r)
	if err != nil {
		http.Error(w, err.Error(), status)
		return
	}
	_ = json.NewEncoder(w).Encode(result) // A hook that gets no result refuses the tool call.
}

// decide reads and decides a tool call. It writes no response, so that a client that doesn't read can't hold
// a lock.
func (h Handler) decide(w http.ResponseWriter, r *http.Request) (HookResult, int, error) {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBody))
	if err == nil && len(body) == maxBody {
		reading.Lock()
		defer reading.Unlock()
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(readTimeout)) // If this fails, only other large calls are delayed.
		var rest []byte
		rest, err = io.ReadAll(io.LimitReader(r.Body, maxCall))
		body = append(body, rest...)
		if err == nil {
			_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
		}
	}
	if err != nil {
		return HookResult{}, http.StatusBadRequest, fmt.Errorf("can't read the tool call: %w", err)
	}
	judging.Lock()
	defer judging.Unlock()
	call, err := decodeCall(body)
	if err != nil {
		return HookResult{}, http.StatusBadRequest, err
	}
	result, err := h.Judge(call)
	return result, http.StatusInternalServerError, err
}

func decodeCall(body []byte) (hook.Call, error) {
	// Count the elements first, using a type of size zero. Fully decoded, a list of {} takes twenty times its
	// size.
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
