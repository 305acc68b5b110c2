package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/postern/postern/internal/credential/capture"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

// refreshWait is longer than a refresh in a running sandbox can hold the log-in's lock.
const refreshWait = 2 * time.Minute

// forgetCaptured revokes and removes the log-ins that were made inside this workspace. It removes them even if revoking
// fails, because the user wants the sandbox to lose access.
func forgetCaptured(p *project.Project, pol *policy.Policy, c *policy.Credential) error {
	entry, err := capture.Open(os.Environ(), p.Root, c.Capture.TokenURL)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), refreshWait)
	defer cancel()
	unlock, err := entry.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	record, unrevoked := entry.Read()
	if unrevoked == nil && c.Capture.RevokeURL != "" {
		client := dial.OwnClient(pol, os.Environ())
		for _, l := range record.Logins {
			if l.Audience == c.Capture.Audience {
				unrevoked = cmp.Or(unrevoked, l.Revoke(ctx, client, c.Capture.RevokeURL))
			} else {
				unrevoked = cmp.Or(unrevoked, fmt.Errorf("one was made for other hosts, %s", l.Audience))
			}
		}
	}
	if err := entry.Delete(); err != nil || unrevoked == nil {
		return err
	}
	return fmt.Errorf("the log-in is forgotten, but not revoked: %w\n  end it in your account's settings", unrevoked)
}
