package oidc

import (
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
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

const (
	// freshFor is how long keys are used before they are fetched again.
	freshFor = 5 * time.Minute
	// refetchPause is the least time between fetches, whatever tokens come.
	// With no keys at all, it is firstPause.
	refetchPause, firstPause = 10 * time.Second, time.Second
	// staleWait is how long a token waits for keys that are newer than those at hand.
	staleWait    = 2 * time.Second
	fetchTimeout = 8 * time.Second
	maxDocument  = 1 << 20
	minRSABits   = 2048
)

// An UnavailableError says that none of an issuer's keys have been got yet.
type UnavailableError struct{ Cause error }

func (*UnavailableError) Error() string {
	return "the gateway can't get the keys of the token's issuer"
}

// A Source is where an issuer's keys come from. Equal sources can share their Keys.
type Source struct{ issuer, keys, url, roots, bearer string }

// SourceOf returns the source that t names.
func SourceOf(t policy.ClientToken) Source {
	s := Source{issuer: t.Issuer, keys: t.Keys, url: t.KeysURL, roots: t.Roots}
	if t.Bearer != nil {
		s.bearer = t.Bearer.String()
	}
	return s
}

// Keys are one issuer's. The last that were got are kept for as long as it can't be reached.
type Keys struct {
	source Source
	client *http.Client
	bearer *secret.Source // nil for none
	now    func() time.Time

	mu       sync.Mutex
	keys     []jose.JSONWebKey
	tried    time.Time
	err      error         // of the latest try
	fetching chan struct{} // nil unless a try is under way
}

// NewKeys fetches nothing yet. places.Client is the way out.
func NewKeys(t policy.ClientToken, places secret.Places) *Keys {
	k := &Keys{source: SourceOf(t), client: places.Client, now: time.Now}
	if t.Keys != "" {
		k.keys, k.err = parseKeys([]byte(t.Keys))
	}
	if t.Bearer != nil {
		k.bearer = &secret.Source{SecretSource: *t.Bearer, Places: places}
	}
	return k
}

// current returns the keys, after a short wait for new ones if they are old and the issuer was up.
func (k *Keys) current(ctx context.Context) []jose.JSONWebKey {
	k.mu.Lock()
	keys, stale, wasUp := k.keys, k.now().Sub(k.tried) > freshFor, k.err == nil
	k.mu.Unlock()
	if keys == nil || !stale || k.source.keys != "" {
		return keys
	}
	ctx, cancel := context.WithTimeout(ctx, staleWait)
	defer cancel()
	if !wasUp {
		cancel()
	}
	keys, _ = k.refetch(ctx)
	return keys
}

// refetch fetches unless that was just done. One fetch serves all who wait, and goes on if they leave.
func (k *Keys) refetch(ctx context.Context) ([]jose.JSONWebKey, error) {
	k.mu.Lock()
	pause := refetchPause
	if k.keys == nil {
		pause = firstPause
	}
	if k.source.keys == "" && k.fetching == nil && k.now().Sub(k.tried) >= pause {
		k.fetching, k.tried = make(chan struct{}), k.now()
		go k.replace()
	}
	fetching := k.fetching
	k.mu.Unlock()
	if fetching != nil {
		select {
		case <-fetching:
		case <-ctx.Done():
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.keys == nil && k.err == nil {
		return nil, ctx.Err()
	}
	return k.keys, k.err
}

func (k *Keys) replace() {
	keys, err := k.fetch()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.err = err; err == nil {
		k.keys = keys
	}
	close(k.fetching)
	k.fetching = nil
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

// discover returns where the keys are. The bearer goes to another host than the
// issuer only if the policy's own roots vouch for it, as for a cluster's API server.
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
		return k.client, nil
	}
	own, ok := k.client.Transport.(interface {
		Transport() (*http.Transport, error)
	})
	if !ok {
		return nil, errors.New("ca_file can't be applied")
	}
	transport, err := own.Transport()
	if err != nil {
		return nil, err
	}
	transport = transport.Clone()
	transport.TLSClientConfig.RootCAs, transport.TLSClientConfig.ClientSessionCache = x509.NewCertPool(), nil
	transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(k.source.roots))
	client := *k.client
	client.Transport = transport
	return &client, nil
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
		// net/http quotes an answer that it can't parse.
		return nil, fmt.Errorf("%.300s", hide.Replace(err.Error()))
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %d", address, resp.StatusCode)
	}
	return io.ReadAll(io.LimitReader(resp.Body, maxDocument))
}

// parseKeys passes over what is not a sound public key for signatures: an issuer may have kinds that are unknown here.
func parseKeys(text []byte) (keys []jose.JSONWebKey, err error) {
	var set struct{ Keys []json.RawMessage }
	_ = json.Unmarshal(text, &set) // it then has no keys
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
