package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker/internal/awskeys"
	"github.com/postern/postern/broker/internal/sigv4"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/lease"
	"github.com/postern/postern/policy"
)

// awsKeys supplies the keys that an aws credential signs with.
type awsKeys struct {
	holder                     *holder
	id, secret, token, process *secret.Source // nil where the policy has none

	base, session lease.Lease[sigv4.Keys]
}

func newAWSKeys(h *holder) *awsKeys {
	source := func(s *policy.SecretSource, text bool) *secret.Source {
		if s == nil {
			return nil
		}
		return h.source(*s, text)
	}
	k := &awsKeys{
		holder: h, id: source(h.AWS.AccessKeyID, false), secret: source(h.AWS.SecretAccessKey, false),
		token: source(h.AWS.SessionToken, false), process: source(h.AWS.Process, true),
	}
	k.base.Fetch, k.session.Fetch = k.read, k.assume
	return k
}

func (k *awsKeys) get(ctx context.Context) (sigv4.Keys, error) {
	if k.holder.AWS.Role != nil {
		return k.session.Get(ctx)
	}
	return k.base.Get(ctx)
}

// drop forgets keys that AWS no longer knows.
func (k *awsKeys) drop(rejected sigv4.Keys) {
	same := func(held sigv4.Keys) bool { return held.ID.Reveal() == rejected.ID.Reveal() }
	k.session.Drop(same)
	k.base.Drop(same)
	for source, value := range map[*secret.Source]secret.Value{k.id: rejected.ID, k.secret: rejected.Secret, k.token: rejected.Token} {
		if source != nil {
			source.Drop(value)
		}
	}
}

// read gives keys from plain sources no life of their own, since each source keeps its value.
func (k *awsKeys) read() (keys sigv4.Keys, life time.Duration, err error) {
	if k.process != nil {
		return k.readProcess()
	}
	get := func(source *secret.Source) secret.Value {
		value := secret.NewValue("")
		if source != nil && err == nil {
			value, err = source.Get(context.Background())
		}
		return value
	}
	if keys = (sigv4.Keys{ID: get(k.id), Secret: get(k.secret), Token: get(k.token)}); err == nil {
		k.hide(keys)
	}
	return keys, 0, err
}

func (k *awsKeys) readProcess() (sigv4.Keys, time.Duration, error) {
	// lasting is how long keys that state no end are kept.
	const lasting = 10 * time.Minute
	output, err := k.process.Get(context.Background())
	if err != nil {
		return sigv4.Keys{}, 0, err
	}
	// The keys say when the process is next asked, and not the source.
	k.process.Drop(output)
	keys, expires, err := awskeys.FromProcess(output)
	if err != nil {
		return keys, 0, err
	}
	if k.hide(keys); expires.IsZero() {
		return keys, lasting, nil
	}
	return keys, time.Until(expires), nil
}

func (k *awsKeys) assume() (sigv4.Keys, time.Duration, error) {
	h := k.holder
	base, err := k.base.Get(context.Background())
	if err != nil {
		return base, 0, err
	}
	keys, life, err := awskeys.Assume(h.broker.places.Client, h.AWS.Role, h.AWS.Regions[0], base)
	if errors.Is(err, awskeys.ErrKeys) {
		k.drop(base)
	}
	if err != nil {
		return keys, 0, err
	}
	k.hide(keys)
	h.note(audit.Issued, fmt.Sprintf("a session of %s, good for %v", h.AWS.Role.ARN, life.Round(time.Minute)))
	return keys, life, nil
}

// hide has the keys scrubbed from replies.
func (k *awsKeys) hide(keys sigv4.Keys) {
	h := k.holder
	h.broker.known.add(h, keys.ID, h.placeholder)
	h.broker.known.add(h, keys.Secret, h.placeholder)
	if keys.Token.Reveal() == "" {
		return
	}
	h.broker.known.add(h, keys.Token, h.placeholder)
	// When a signature is wrong, S3 also quotes the signed headers byte by byte, as "47 45 54".
	h.broker.known.add(h, secret.NewValue(fmt.Sprintf("% x", keys.Token.Reveal())), fmt.Sprintf("% x", h.placeholder))
}
