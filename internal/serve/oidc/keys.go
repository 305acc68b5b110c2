package oidc

import (
	"cmp"
	"context"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/lease"
	"github.com/postern/postern/policy"
)

const (
	// freshFor is how long keys are used before they are fetched again.
	freshFor = 5 * time.Minute
	// refetchPause is the least time between fetches, however many tokens with unknown keys arrive. firstPause applies
	// instead while there are no keys at all.
	refetchPause, firstPause = 10 * time.Second, time.Second
	// staleWait is how long a token waits for new keys when the cached ones are old.
	staleWait    = 2 * time.Second
	fetchTimeout = 8 * time.Second
	maxDocument  = 1 << 20
	minRSABits   = 2048
)

// An UnavailableError means that a token can't be verified because its issuer's keys have never been fetched.
type UnavailableError struct{ Cause error }

func (*UnavailableError) Error() string {
	return "the gateway can't get the keys of the token's issuer"
}

// A Source says where an issuer's keys come from. It is comparable, and clients with equal sources can share their
// Keys.
type Source struct{ issuer, keys, url, roots, bearer string }

// SourceOf returns the source that t names.
func SourceOf(t policy.ClientToken) Source {
	s := Source{issuer: t.Issuer, keys: t.Keys, url: t.KeysURL, roots: t.Roots}
	if t.Bearer != nil {
		s.bearer = t.Bearer.String()
	}
	return s
}

// Keys are one issuer's public keys. The last ones that were fetched stay in use for as long as the issuer is down.
type Keys struct {
	source Source
	places secret.Places
	bearer *secret.Source // nil if the issuer needs no token

	latest atomic.Pointer[snapshot]
	// fetches lets one fetch serve all who wait, and spaces the fetches out. Their results are in latest.
	fetches lease.Lease[struct{}]
}

// A snapshot is what is known after one try to fetch the keys.
type snapshot struct {
	keys  []jose.JSONWebKey // from an earlier try if this one failed
	err   error
	tried time.Time
}

// NewKeys returns the keys that t names. They are fetched with places.Client when a token first needs them.
func NewKeys(t policy.ClientToken, places secret.Places) *Keys {
	k, first := &Keys{source: SourceOf(t), places: places, bearer: places.Source(t.Bearer, false)}, new(snapshot)
	if t.Keys != "" {
		first.keys, first.err = parseKeys([]byte(t.Keys))
	}
	k.latest.Store(first)
	k.fetches.Fetch = k.update
	return k
}

// current returns the keys. If they are old, it starts a fetch, and waits briefly for it unless the issuer was down.
func (k *Keys) current(ctx context.Context) []jose.JSONWebKey {
	s := k.latest.Load()
	if s.keys == nil || time.Since(s.tried) <= freshFor || k.source.keys != "" {
		return s.keys
	}
	ctx, cancel := context.WithTimeout(ctx, staleWait)
	defer cancel()
	if s.err != nil {
		cancel()
	}
	keys, _ := k.refetch(ctx)
	return keys
}

// refetch fetches the keys, unless that was just done or the policy has them. If ctx ends first, it returns the old ones.
func (k *Keys) refetch(ctx context.Context) (_ []jose.JSONWebKey, err error) {
	if k.source.keys == "" {
		_, err = k.fetches.Get(ctx)
	}
	s := k.latest.Load()
	return s.keys, cmp.Or(s.err, err)
}

func (k *Keys) update() (struct{}, lease.Term, error) {
	old, now := k.latest.Load(), time.Now()
	k.latest.Store(&snapshot{old.keys, old.err, now}) // so that only one token waits for an issuer that hangs
	s := &snapshot{tried: now}
	if s.keys, s.err = k.fetch(); s.err != nil {
		s.keys = old.keys
	}
	k.latest.Store(s)
	if s.keys == nil {
		return struct{}{}, lease.For(firstPause), nil
	}
	return struct{}{}, lease.For(refetchPause), nil
}

func (k *Keys) fetch() ([]jose.JSONWebKey, error) {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	client, err := k.trustingClient()
	if err != nil {
		return nil, err
	}
	defer client.CloseIdleConnections()
	address, withBearer := k.source.url, true
	if address == "" {
		if address, withBearer, err = k.discover(ctx, client); err != nil {
			return nil, err
		}
	}
	body, err := k.get(ctx, client, address, withBearer)
	if err != nil {
		return nil, err
	}
	return parseKeys(body)
}

// discover returns the URL of the issuer's keys. The bearer token is sent to a host other than the issuer only if the
// policy has its own CA for them, as it does for a Kubernetes API server.
func (k *Keys) discover(ctx context.Context, client *http.Client) (address string, withBearer bool, err error) {
	body, err := k.get(ctx, client, strings.TrimSuffix(k.source.issuer, "/")+"/.well-known/openid-configuration", true)
	if err != nil {
		return "", false, err
	}
	var found struct {
		Issuer string `json:"issuer"`
		Keys   string `json:"jwks_uri"`
	}
	if json.Unmarshal(body, &found) != nil || found.Issuer != k.source.issuer {
		return "", false, errors.New("its discovery document does not name this issuer")
	}
	issuer, _ := url.Parse(k.source.issuer) // the policy has checked it
	keys, err := url.Parse(found.Keys)
	if err != nil || keys.Scheme != "https" {
		return "", false, errors.New("its jwks_uri is not an https:// URL")
	}
	return found.Keys, keys.Host == issuer.Host || k.source.roots != "", nil
}

func (k *Keys) trustingClient() (*http.Client, error) {
	if k.source.roots == "" {
		return k.places.Client, nil
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(k.source.roots))
	return k.places.ClientTrusting(roots)
}

func (k *Keys) get(ctx context.Context, client *http.Client, address string, withBearer bool) ([]byte, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	hide := strings.NewReplacer()
	if withBearer && k.bearer != nil {
		bearer, err := k.bearer.Get(ctx)
		if err != nil {
			return nil, err
		}
		r.Header.Set("Authorization", "Bearer "+bearer.Reveal())
		hide = strings.NewReplacer(bearer.Reveal(), secret.Redacted)
	}
	resp, err := client.Do(r)
	if err != nil {
		// net/http quotes a reply that it can't parse, which could echo the bearer token.
		return nil, fmt.Errorf("%.300s", hide.Replace(err.Error()))
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %d", address, resp.StatusCode)
	}
	return io.ReadAll(io.LimitReader(resp.Body, maxDocument))
}

// parseKeys parses a JWK set. It skips everything but valid public keys for signatures, because an issuer may publish
// kinds that are unknown here.
func parseKeys(text []byte) (keys []jose.JSONWebKey, err error) {
	var set struct{ Keys []json.RawMessage }
	_ = json.Unmarshal(text, &set) // invalid JSON gives no keys, which is reported below
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) != nil || !key.IsPublic() || !key.Valid() || key.Use != "" && key.Use != "sig" {
			continue
		}
		if short, ok := key.Key.(*rsa.PublicKey); !ok || short.N.BitLen() >= minRSABits {
			keys = append(keys, key)
		}
	}
	if keys == nil {
		return nil, errors.New("its key set has no public key for signatures")
	}
	return keys, nil
}
