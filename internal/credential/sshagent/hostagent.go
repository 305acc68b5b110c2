package sshagent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/postern/postern/internal/format/knownhosts"
)

// hostAgentTimeout leaves the user time to confirm, or to touch a security key. sshd gives up after the same time.
const hostAgentTimeout = 2 * time.Minute

// A hostAgent is a keyring that forwards to the user's own agent, limited to the keys that one credential may use.
type hostAgent struct {
	socket       string
	fingerprints []string // nil for every key
	session      *session // may be nil
}

func (h hostAgent) call(ctx context.Context, use func(agent.ExtendedAgent) error) error {
	if h.socket == "" {
		return errors.New("SSH_AUTH_SOCK was not set when postern started")
	}
	ctx, cancel := context.WithTimeout(ctx, hostAgentTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", h.socket)
	if err != nil {
		return fmt.Errorf("can't reach your SSH agent: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	own := agent.NewClient(conn)
	if h.session != nil {
		// Forward the binding, so that the restrictions of ssh-add -h apply too. An agent without the extension has no
		// such restrictions.
		_, _ = own.Extension(bindExtension, h.session.proof)
	}
	if err := use(own); err != nil {
		return fmt.Errorf("your SSH agent refused: %w", err)
	}
	return nil
}

func (h hostAgent) list(ctx context.Context) (keys []ssh.PublicKey, err error) {
	err = h.call(ctx, func(own agent.ExtendedAgent) error {
		all, err := own.List()
		for _, k := range all {
			key, err := ssh.ParsePublicKey(k.Blob)
			if err == nil && (h.fingerprints == nil || slices.Contains(h.fingerprints, knownhosts.Fingerprint(key))) {
				keys = append(keys, key)
			}
		}
		return err
	})
	if err == nil && keys == nil {
		err = errors.New("your SSH agent has none that it may use here; add one outside the sandbox with ssh-add")
	}
	return keys, err
}

func (h hostAgent) sign(ctx context.Context, l *login) (signature *ssh.Signature, err error) {
	err = h.call(ctx, func(own agent.ExtendedAgent) error {
		signature, err = own.SignWithFlags(l.signer, l.data, l.flags)
		return err
	})
	return signature, err
}
