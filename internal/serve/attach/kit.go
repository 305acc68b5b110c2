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

	"github.com/postern/postern/internal/session/sandboxapi"
	"github.com/postern/postern/policy"
)

const (
	// retryPause is the time between tries at a server that is away.
	retryPause = 100 * time.Millisecond
	// refusedPause follows a refusal, which the server logs each time.
	refusedPause = 10 * time.Second
)

// parseKit takes only a kit whose names are safe to use as paths, in a shell and in a request.
func parseKit(body []byte) (kit sandboxapi.Kit, err error) {
	if err := json.Unmarshal(body, &kit); err != nil {
		return kit, err
	}
	if r := kit.StandIns; kit.Run == "" || !r.Addr().Is4() || r.Bits() < 8 || r.Bits() > 24 {
		return kit, errors.New("it names no run, or no range of stand-ins")
	}
	for _, variables := range []map[string]string{kit.Set, kit.Placeholders, {"POSTERN_RUN": kit.Run}} {
		for name, value := range variables {
			if !isVariable(name) || strings.Contains(value, "\x00") {
				return kit, fmt.Errorf("%.100q can't be set as a variable", name)
			}
		}
	}
	for name := range kit.Files {
		if !filepath.IsLocal(name) || filepath.Clean(name) == "." {
			return kit, fmt.Errorf("the file %.100q is not in the home", name)
		}
	}
	for port, text := range kit.Ports {
		if t, err := policy.ParseTarget(text, 0); err != nil || t.Port != port || t.String() != text {
			return kit, fmt.Errorf("port %d can't lead to %.100q", port, text)
		}
	}
	return kit, nil
}

func isVariable(name string) bool {
	const digits, others = "0123456789", "_ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	return name != "" && strings.Contains(others, name[:1]) && strings.Trim(name, digits+others) == ""
}

// follow keeps files and ports as the server has them, through its reloads and restarts.
func (a *attachment) follow(ctx context.Context, kit sandboxapi.Kit, tag string) {
	first, away := kit, false
	for pause := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if pause = retryPause; away {
			tag = "" // so that it answers at once
		}
		next, nextTag, err := a.Server.kit(ctx, tag)
		if ctx.Err() != nil {
			return
		} else if err != nil {
			if _, gone := errors.AsType[unreachable](err); !gone {
				pause = refusedPause
			}
			if !away {
				a.note("%v; trying on", err)
			}
			away = true
			continue
		}
		a.followPorts(next)
		if err := a.furnish(next); err != nil {
			warn("%v", err)
		}
		if stale := staleParts(first, next); stale != nil && next.Run != kit.Run {
			warn("the server has started again with other values, and running programs keep the old ones: %s\n"+
				"  start attach again; with serve --ca DIR, the CA and the placeholders outlast a restart", strings.Join(stale, ", "))
		} else if away {
			a.note("the server is back")
		}
		kit, tag, away = next, nextTag, false
	}
}

// staleParts names what a program that began with one kit can't use with the other.
func staleParts(before, now sandboxapi.Kit) (parts []string) {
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
