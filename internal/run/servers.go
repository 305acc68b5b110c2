package run

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/run/expose"
	"github.com/postern/postern/internal/run/terminal"
	"github.com/postern/postern/internal/session/control"
	"github.com/postern/postern/sandbox"
)

const (
	// serverPoll is how often the kernel is asked for the sandbox's listeners. It has no event for a new one.
	serverPoll = time.Second
	// firstTemporaryPort is where the ports begin that the kernel hands out, as to the servers of a test suite.
	firstTemporaryPort = 32768
	// maxServers bounds the notices that the sandbox can cause, and the host's ports that it can take.
	maxServers = 32

	serverFound  = "a server inside listens on port %[1]d"
	serverAdvice = "to reach it from the host: postern expose %[1]d"
)

// watchServers tells the user of each new server inside, or with --expose auto publishes it.
func (r *runner) watchServers(inside *sandbox.Inside) {
	auto := slices.Contains(r.opts.Expose, expose.Auto)
	if !r.opts.Posture.hasNamespaces() || r.Quiet && !auto {
		return
	}
	r.Go("servers inside", func(ctx context.Context) {
		// Each port is dealt with once, so one that the user has withdrawn stays so.
		seen := map[uint16]bool{}
		for tick := time.Tick(serverPoll); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
			}
			ports := slices.DeleteFunc(inside.Servers(), func(port uint16) bool { return port >= firstTemporaryPort })
			if !auto {
				r.listServers(ports[:min(len(ports), maxServers)], seen)
			}
			for _, port := range ports {
				if seen[port] {
					continue
				}
				switch seen[port] = true; {
				case r.exposes(port):
				case len(seen) > maxServers:
					r.listServers(nil, nil)
					r.Inform(fmt.Sprintf("more than %d ports inside have had a server, and postern watches for no more; postern expose PORT still works", maxServers))
					return
				case auto:
					r.Hint(r.publishFound(port))
				default:
					r.Hint(fmt.Sprintf(serverFound+"\n  "+serverAdvice, port))
				}
			}
		}
	})
}

// listServers puts the servers that are not exposed on postern's screen, since a full-screen program hides stderr.
// Only a dev server that has not been seen before is announced, and only such a port is taken with one key.
func (r *runner) listServers(ports []uint16, seen map[uint16]bool) {
	s := r.screen
	if s == nil {
		return
	}
	var items []terminal.Item
	for _, port := range slices.DeleteFunc(slices.Sorted(slices.Values(ports)), r.exposes) {
		title := fmt.Sprintf(serverFound, port)
		item := terminal.Item{ID: title, Title: title, Detail: []string{fmt.Sprintf(serverAdvice, port)}, Silent: true}
		if expose.ForDevelopment(port) {
			item.Silent = seen[port]
			item.Choices = []terminal.Choice{{Key: 'e', Label: fmt.Sprintf("expose it as localhost:%d", port), Do: func() error {
				_, err := r.publish([]expose.Port{{Host: port, Inside: port}}, control.By(screenVia))
				return err
			}}}
		}
		items = append(items, item)
	}
	// An unchanged list is kept, since the terminal may have yet to announce it.
	s.change(func() {
		if !slices.EqualFunc(s.servers, items, func(a, b terminal.Item) bool { return a.ID == b.ID }) {
			s.servers = items
		}
	})
}

// publishFound publishes a port that the sandbox chose, and returns what to tell the user.
func (r *runner) publishFound(port uint16) string {
	same := expose.Port{Host: port, Inside: port}
	why := fmt.Sprintf("the host's programs may expect a server of their own on port %d\n  to take that port anyway: postern expose %[1]d", port)
	if expose.ForDevelopment(port) {
		if _, err := r.publish([]expose.Port{same}, ""); err == nil {
			return exposedEvent(same, "", true).Message
		}
		why = fmt.Sprintf("the host's port %d is not available", port)
	}
	ports, err := r.publish([]expose.Port{{Inside: port}}, "")
	if err != nil {
		return fmt.Sprintf("a server inside listens on port %d, and is not exposed: %v\n  to choose the host's port: postern expose HOST_PORT:%[1]d", port, err)
	}
	return exposedEvent(ports[0], "", true).Message + ", since " + why
}
