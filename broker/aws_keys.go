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
)

// processTTL is how long keys from a credential_process are used if it states no expiry.
const processTTL = 10 * time.Minute

// awsKeys is the supplier of the keys that an aws credential signs with. The base keys come from the policy's sources
// or from a credential_process. If the policy names a role, they are used only to assume it.
type awsKeys struct {
	*credential
	id, secret, token, process *secret.Source // nil where the policy has none

	fromProcess, session lease.Lease[sigv4.Keys]
}

func newAWSKeys(c *credential) *awsKeys {
	p := c.places
	k := &awsKeys{
		credential: c, id: p.Source(c.AWS.AccessKeyID, false), secret: p.Source(c.AWS.SecretAccessKey, false),
		token: p.Source(c.AWS.SessionToken, false), process: p.Source(c.AWS.Process, true),
	}
	k.fromProcess.Fetch, k.fromProcess.Logger = k.runProcess, p.Logger.With("source", "credential_process")
	k.session.Fetch, k.session.Logger = k.assumeRole, p.Logger.With("source", "assume_role")
	return k
}

func (k *awsKeys) Get(ctx context.Context) (sigv4.Keys, error) {
	if k.AWS.Role != nil {
		return k.session.Get(ctx)
	}
	return k.baseKeys(ctx)
}

func (k *awsKeys) Drop(rejected sigv4.Keys) {
	k.session.Drop(rejected.Equal)
	k.fromProcess.Drop(rejected.Equal)
	for source, value := range map[*secret.Source]secret.Value{k.id: rejected.ID, k.secret: rejected.Secret, k.token: rejected.Token} {
		if source != nil {
			source.Drop(value)
		}
	}
}

func (k *awsKeys) baseKeys(ctx context.Context) (keys sigv4.Keys, err error) {
	if k.process != nil {
		return k.fromProcess.Get(ctx)
	}
	get := func(source *secret.Source) secret.Value {
		value := secret.NewValue("")
		if source != nil && err == nil {
			value, err = source.Get(ctx)
		}
		return value
	}
	if keys = (sigv4.Keys{ID: get(k.id), Secret: get(k.secret), Token: get(k.token)}); err == nil {
		k.scrubKeys(keys)
	}
	return keys, err
}

func (k *awsKeys) runProcess() (sigv4.Keys, lease.Term, error) {
	output, err := k.process.Get(context.Background())
	if err != nil {
		return sigv4.Keys{}, lease.For(failurePause), err
	}
	// The keys' own expiry says when the process runs next, so the source must not cache its output.
	k.process.Drop(output)
	keys, expires, err := awskeys.FromProcess(output)
	if err != nil {
		return keys, lease.For(failurePause), err
	}
	if k.scrubKeys(keys); expires.IsZero() {
		return keys, lease.Expiring(processTTL), nil
	}
	return keys, lease.Expiring(time.Until(expires)), nil
}

func (k *awsKeys) assumeRole() (sigv4.Keys, lease.Term, error) {
	base, err := k.baseKeys(context.Background())
	if err != nil {
		return base, lease.For(failurePause), err
	}
	keys, life, err := awskeys.Assume(k.places.Client, k.AWS.Role, k.AWS.Regions[0], base)
	if errors.Is(err, awskeys.ErrKeys) {
		k.Drop(base)
	}
	if err != nil {
		return keys, lease.For(failurePause), err
	}
	k.scrubKeys(keys)
	k.recordToken(audit.Issued, fmt.Sprintf("a session of %s, good for %v", k.AWS.Role.ARN, life.Round(time.Minute)))
	return keys, lease.Expiring(life), nil
}

// scrubKeys has the keys removed from replies.
func (k *awsKeys) scrubKeys(keys sigv4.Keys) {
	list := &k.broker.scrubList
	list.add(k.credential, keys.ID, k.placeholder)
	list.add(k.credential, keys.Secret, k.placeholder)
	if keys.Token.Reveal() == "" {
		return
	}
	list.add(k.credential, keys.Token, k.placeholder)
	// When a signature is wrong, S3 also quotes the signed headers byte by byte, as "47 45 54".
	list.add(k.credential, secret.NewValue(fmt.Sprintf("% x", keys.Token.Reveal())), fmt.Sprintf("% x", k.placeholder))
}
