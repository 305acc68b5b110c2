package secret

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

const (
	// vaultTimeout covers both requests of a fetch together.
	vaultTimeout = 15 * time.Second
	// maxVaultReply leaves room for the other fields that are stored at the same path.
	maxVaultReply = 4 << 20
)

var errVaultNotFound = errors.New("it is not in Vault")

func (s *Source) readVault() ([]byte, error) {
	v, err := s.openVault()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s, err)
	}
	defer v.client.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(context.Background(), vaultTimeout)
	defer cancel()
	data, err := v.field(ctx, s.VaultPath, s.VaultField)
	if errors.Is(err, errVaultNotFound) {
		return nil, fmt.Errorf("%s: %w; check the path and the field with `vault kv get`, whose paths have no data/ after the mount", s, err)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", s, err)
	}
	return data, nil
}

// field returns the latest version of a field. A value that is not a string is returned as JSON.
func (v *vault) field(ctx context.Context, path, name string) ([]byte, error) {
	dataPath, err := v.dataPath(ctx, path)
	if err != nil {
		return nil, err
	}
	var entry struct{ Data map[string]json.RawMessage }
	if err := v.get(ctx, dataPath, &entry); err != nil {
		return nil, err
	}
	raw := entry.Data[name]
	if raw == nil || string(raw) == "null" {
		return nil, errVaultNotFound
	}
	if text := ""; json.Unmarshal(raw, &text) == nil {
		return []byte(text), nil
	}
	return raw, nil
}

// dataPath returns the API path of a secret's data. Like Vault's CLI, it asks the server where the mount ends, because
// a mount's name may contain slashes.
func (v *vault) dataPath(ctx context.Context, path string) (string, error) {
	var mount struct {
		Path    string
		Options struct{ Version string }
	}
	if err := v.get(ctx, "sys/internal/ui/mounts/"+path, &mount); err != nil {
		return "", err
	}
	if mount.Options.Version != "2" {
		return "", errors.New(`its mount is not a KV version 2 engine; use command("vault", "read", "-field=FIELD", "PATH")`)
	}
	// The mount's path may begin with namespaces that the secret's path omits.
	for prefix := mount.Path; prefix != ""; _, prefix, _ = strings.Cut(prefix, "/") {
		if rest, ok := strings.CutPrefix(path, prefix); ok {
			return prefix + "data/" + rest, nil
		}
	}
	return "", errVaultNotFound
}

// get requests path and decodes the reply's data. Its errors never quote the server, which could echo the token.
func (v *vault) get(ctx context.Context, path string, data any) error {
	u := *v.address
	u.Path, u.RawPath = strings.TrimRight(u.Path, "/")+"/v1/"+path, ""
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return errVaultAddress
	}
	r.Header.Set("X-Vault-Token", v.token.Reveal())
	r.Header.Set("X-Vault-Request", "true") // a Vault agent or proxy may insist on it
	if v.namespace != "" {
		r.Header.Set("X-Vault-Namespace", v.namespace)
	}
	resp, err := v.client.Do(r)
	if err != nil {
		return v.unreachable(err)
	}
	defer resp.Body.Close()
	switch status := resp.StatusCode; {
	case status == http.StatusNotFound:
		return errVaultNotFound
	case status == http.StatusForbidden:
		return fmt.Errorf("the token in %s has expired or may not read it, or no engine is mounted there; %s", v.tokenPlace, vaultLoginAdvice)
	case status == http.StatusServiceUnavailable:
		return fmt.Errorf("the Vault at %s is sealed or unavailable; see `vault status`", u.Host)
	case status/100 == 3:
		return fmt.Errorf("the Vault at %s redirects, and the token is sent nowhere else; set VAULT_ADDR to the active node", u.Host)
	case status != http.StatusOK:
		return fmt.Errorf("the Vault at %s answered with status %d; check VAULT_ADDR and `vault status`", u.Host, status)
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxVaultReply))
	if err != nil {
		return v.unreachable(err)
	}
	if json.Unmarshal(body, &struct{ Data any }{data}) != nil {
		return fmt.Errorf("%s does not answer as Vault does; check VAULT_ADDR", u.Host)
	}
	return nil
}

// unreachable names only the kind of failure, because net/http's error may quote a malformed reply.
func (v *vault) unreachable(err error) error {
	host := v.address.Host
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("the certificate of the Vault at %s is not trusted for that name; set VAULT_CACERT to its CA's file", host)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the Vault at %s did not answer within %v; check VAULT_ADDR", host, vaultTimeout)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return fmt.Errorf("the Vault at %s speaks plain HTTP; check VAULT_ADDR", host)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return fmt.Errorf("the Vault at %s can't be reached (%w); check VAULT_ADDR", host, op.Err)
	}
	return fmt.Errorf("the Vault at %s can't be reached; check VAULT_ADDR, and the upstream proxy if there is one", host)
}
