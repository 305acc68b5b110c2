package attach

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/postern/postern/internal/session/sandboxapi"
	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/policy"
)

const (
	// retryPause is the time between attempts to reach a server that is down.
	retryPause = 100 * time.Millisecond
	// refusedPause is the longer wait after a refusal, because the server logs each one.
	refusedPause = 10 * time.Second
)

// parseSetup decodes the server's settings for this client. It refuses any name that would be
// unsafe in a path, a shell script or an HTTP request.
func parseSetup(body []byte) (setup sandboxapi.Setup, err error) {
	if err := json.Unmarshal(body, &setup); err != nil {
		return setup, err
	}
	if r := setup.FakeRange; setup.Run == "" || !r.Addr().Is4() || r.Bits() < 8 || r.Bits() > 24 {
		return setup, errors.New("it names no run, or no range of fake IP addresses")
	}
	for _, variables := range []map[string]string{setup.Set, setup.Placeholders, {"POSTERN_RUN": setup.Run}} {
		for name, value := range variables {
			if !isVariable(name) || strings.Contains(value, "\x00") {
				return setup, fmt.Errorf("%.100q can't be set as a variable", name)
			}
		}
	}
	for name := range setup.Files {
		if !filepath.IsLocal(name) || filepath.Clean(name) == "." {
			return setup, fmt.Errorf("the file %.100q is not in the home", name)
		}
	}
	for port, text := range setup.Ports {
		if t, err := policy.ParseTarget(text, 0); err != nil || t.Port != port || t.String() != text {
			return setup, fmt.Errorf("port %d can't lead to %.100q", port, text)
		}
	}
	return setup, nil
}

func isVariable(name string) bool {
	return name != "" && syntax.Alphanumeric(name, "_") && !unicode.IsDigit(rune(name[0]))
}

// follow long-polls the server, and updates the files and ports after each of its reloads and restarts.
func (a *attachment) follow(ctx context.Context, setup sandboxapi.Setup, tag string) {
	first, down := setup, false
	for pause := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if pause = retryPause; down {
			tag = "" // with no tag, the server answers at once
		}
		next, nextTag, err := a.Server.setup(ctx, tag)
		if ctx.Err() != nil {
			return
		} else if err != nil {
			if _, gone := errors.AsType[unreachableError](err); !gone {
				pause = refusedPause
			}
			if !down {
				a.note("%v; trying on", err)
			}
			down = true
			continue
		}
		a.updatePorts(next)
		if err := a.writeFiles(next); err != nil {
			warn("%v", err)
		}
		if stale := staleParts(first, next); stale != nil && next.Run != setup.Run {
			warn("the server has started again with other values, and running programs keep the old ones: %s\n"+
				"  start attach again; with serve --ca DIR, the CA and the placeholders outlast a restart", strings.Join(stale, ", "))
		} else if down {
			a.note("the server is back")
		}
		setup, tag, down = next, nextTag, false
	}
}

// staleParts lists the values that have changed, and that running programs have no way to pick up.
func staleParts(before, now sandboxapi.Setup) (parts []string) {
	if before.Roots != now.Roots {
		parts = append(parts, "the CA")
	}
	for _, name := range slices.Sorted(maps.Keys(now.Placeholders)) {
		if before.Placeholders[name] != now.Placeholders[name] {
			parts = append(parts, name)
		}
	}
	return parts
}
