package sshagent

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/crypto/ssh"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/format/knownhosts"
	"github.com/postern/postern/policy"
)

// maxUser is how much of a user name is logged, since the sandbox chooses it.
const maxUser = 64

// A candidate is a host of an ssh credential that the session's server may be.
type candidate struct {
	credential *policy.SSH
	target     policy.Target
	distrust   error // why the server's key is not accepted after all, such as a revocation
}

func (p candidate) event(user string) audit.Event {
	e := audit.Event{Kind: audit.SSH, User: user, Credential: p.credential.Name, Host: p.target.Host.String(), Port: p.target.Port}
	return explain.Citing(e, p.credential.Rule)
}

// candidates returns the hosts in the policy whose known_hosts entries mention hostKey.
func (a *Agent) candidates(pol *policy.Policy, hostKey ssh.PublicKey) (found []candidate) {
	for _, c := range pol.SSH() {
		known, err := a.known(c)
		for _, t := range c.Targets {
			if distrust := cmp.Or(err, known.Check(hostOf(t), hostKey)); !errors.Is(distrust, knownhosts.ErrUnknown) {
				found = append(found, candidate{c, t, distrust})
			}
		}
	}
	return found
}

// list returns the public keys to offer. A host in the policy is offered only its own credential's keys, because a
// server limits the attempts and may map two keys to two accounts. Any other host is offered all the keys, so that the
// client asks for a signature and the refusal is logged.
func (c *client) list(ctx context.Context) []byte {
	pol := c.Policy()
	var offered []candidate
	if c.session != nil {
		offered = c.candidates(pol, c.session.hostKey)
	}
	if offered == nil {
		for _, credential := range pol.SSH() {
			offered = append(offered, candidate{credential: credential})
		}
	}
	if c.bindError != "" {
		// Not even public keys go to a server that the agent was forwarded to.
		c.refuse(audit.Event{}, audit.Unbound, c.bindError)
		offered = nil
	}
	var (
		body []byte
		seen []string
	)
	for _, p := range slices.CompactFunc(offered, func(a, b candidate) bool { return a.credential == b.credential }) {
		keys, err := c.ring(p.credential, c.session).list(ctx)
		if err != nil {
			c.noKey(explain.Citing(audit.Event{Credential: p.credential.Name}, p.credential.Rule), err)
		}
		for _, key := range keys {
			if blob := key.Marshal(); !slices.Contains(seen, string(blob)) {
				// The rule's id replaces the key's own comment, which often has a path or an email address in it.
				seen, body = append(seen, string(blob)), appendString(appendString(body, blob), []byte(p.credential.Rule.ID()))
			}
		}
	}
	return append(binary.BigEndian.AppendUint32([]byte{msgKeys}, uint32(len(seen))), body...)
}

func (c *client) noKey(e audit.Event, err error) []byte {
	return c.refuse(e, audit.NoSecret, fmt.Sprintf("credential %q has no key: %v", e.Credential, err))
}

func (c *client) sign(ctx context.Context, request []byte) []byte {
	l, err := parseLogin(request)
	if err != nil {
		return c.refuse(audit.Event{}, audit.InvalidInput, err.Error())
	}
	e := audit.Event{User: fmt.Sprintf("%.*s", maxUser, l.User)}
	switch {
	case c.session == nil:
		return c.refuse(e, audit.Unbound, cmp.Or(c.bindError, "the client did not prove which server it is for, as OpenSSH does from 8.9"))
	case !l.within(c.session):
		return c.refuse(e, audit.Unbound, "the login is for another session than the one that the client proved")
	}
	ring, e := c.choose(ctx, l, e.User)
	if ring == nil {
		return c.refuse(e, e.Reason, e.Message)
	}
	signature, err := ring.sign(ctx, l)
	if err != nil {
		return c.noKey(e, err)
	}
	if _, err := c.Record(e); err != nil {
		return []byte{msgFailure}
	}
	return appendString([]byte{msgSignature}, ssh.Marshal(signature))
}

// choose returns the keyring that may sign the login, and the event to log. If there is none, the event describes the
// candidate that came closest.
func (c *client) choose(ctx context.Context, l *login, user string) (keyring, audit.Event) {
	pol := c.Policy()
	nearest, nearness := audit.Event{User: user, Reason: audit.HostKey, Message: fmt.Sprintf(
		"the server's key, %s, is not known for any host of an ssh credential", knownhosts.Fingerprint(c.session.hostKey))}, 0
	for _, p := range c.candidates(pol, c.session.hostKey) {
		e := p.event(user)
		miss := func(stage int, reason audit.Reason, message string) {
			if stage > nearness {
				nearest, nearness = e, stage
				nearest.Reason, nearest.Message = reason, message
			}
		}
		if p.distrust != nil {
			miss(1, audit.HostKey, p.distrust.Error())
			continue
		}
		if !slices.Contains(p.credential.Users, l.User) {
			miss(2, audit.WrongUser, e.Rule+" does not name this user")
			continue
		}
		d := pol.DecideSSH(p.credential, p.target)
		if e = explain.Decided(e, d); d.Verdict != policy.Allow {
			miss(3, e.Reason, e.Message)
			continue
		}
		ring := c.ring(p.credential, c.session)
		keys, err := ring.list(ctx)
		switch {
		case err != nil:
			miss(4, audit.NoSecret, fmt.Sprintf("credential %q has no key: %v", e.Credential, err))
		case !slices.ContainsFunc(keys, func(k ssh.PublicKey) bool { return bytes.Equal(k.Marshal(), l.signer.Marshal()) }):
			miss(4, audit.ForeignKey, fmt.Sprintf("%s is not a key of %s", knownhosts.Fingerprint(l.signer), e.Rule))
		default:
			e.Message = "signed with " + knownhosts.Fingerprint(l.signer)
			return ring, e
		}
	}
	return nil, nearest
}
