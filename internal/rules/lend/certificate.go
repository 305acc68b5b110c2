package lend

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/format/keypair"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// A CertificateRequest is a client certificate that the user asks to lend. Its paths are absolute.
type CertificateRequest struct {
	Target           policy.Target
	Certificate, Key string // Certificate is empty for the one that a client uses, and Key if Certificate has the key too.
	CA               string // CA is empty for the usual roots.
	Methods, Paths   []string
}

// Certificate lends a client certificate for one host. Of q it uses only what describes the user's machine.
func Certificate(ctx context.Context, q *ForgeRequest, r CertificateRequest) (Grant, error) {
	var found []string
	if r.Certificate == "" {
		saved, client := q.findCertificate(ctx, r.Target)
		if client == "" {
			return Grant{}, fmt.Errorf("git, Docker, Podman and curl have no client certificate for %s; give its file with --cert, and if its key is apart, that with --key", r.Target)
		}
		r.Certificate, r.Key, r.CA = saved.Certificate, cmp.Or(r.Key, saved.Key), cmp.Or(r.CA, saved.CA)
		found = []string{fmt.Sprintf("It is the certificate that %s uses for this host, from %s.", client, fspath.Abbreviate(r.Certificate, q.Home))}
	}
	settings := q.serverSettings(ctx, r.Target, "")
	what := "any request"
	if r.Methods != nil {
		settings, what = append(settings, [2]string{"methods", draft.QuoteList(r.Methods)}), strings.Join(r.Methods, ", ")+" requests"
	}
	if r.Paths != nil {
		settings, what = append(settings, [2]string{"paths", draft.QuoteList(r.Paths)}), what+" for "+strings.Join(r.Paths, ", ")
	}
	pair, who, err := q.certificateSettings(ctx, policy.SecretSource{File: r.Certificate}, policy.SecretSource{File: cmp.Or(r.Key, r.Certificate)})
	if err != nil {
		return Grant{}, err
	}
	summary := []string{
		fmt.Sprintf("The sandbox can send %s to %s, with %s.", what, r.Target, who),
		fmt.Sprintf("The key is read from %s, and stays outside.", fspath.Abbreviate(cmp.Or(r.Key, r.Certificate), q.Home)),
	}
	summary = slices.Insert(summary, 1, found...)
	if settings = append(settings, pair...); r.CA != "" {
		if err := q.checkNotPlanted(r.CA); err != nil {
			return Grant{}, err
		}
		shown := fspath.Abbreviate(r.CA, q.Home)
		settings = append(settings, [2]string{"ca_files", draft.QuoteList([]string{shown})})
		summary = append(summary, fmt.Sprintf("For this host alone, postern trusts only the CAs in %s.", shown))
	}
	return Grant{Summary: printable(summary), HCL: alignedBlock("credential "+draft.Quote("certificate "+r.Target.String()), settings, "")}, nil
}

func urlOf(t policy.Target) string { return "https://" + strings.TrimSuffix(t.String(), ":443") }

// serverSettings returns the keys that let a credential reach an HTTPS server. serverName may be empty.
func (q *ForgeRequest) serverSettings(ctx context.Context, t policy.Target, serverName string) [][2]string {
	hosts, name := []string{urlOf(t)}, t.Host.String()
	// A connection to the host's loopback gets whichever name the first rule for its port has.
	if other, err := policy.ParseHost(map[string]string{"localhost": "127.0.0.1", "127.0.0.1": "localhost"}[name]); err == nil {
		hosts, serverName = append(hosts, urlOf(policy.Target{Host: other, Port: t.Port})), cmp.Or(serverName, name)
	}
	settings := [][2]string{{"hosts", draft.QuoteList(hosts)}}
	if !t.Host.Addr().IsValid() && !t.Host.IsLocalhost() {
		if addresses := q.privateAddresses(ctx, name); addresses != nil {
			settings = append(settings, [2]string{"addresses", draft.QuoteList(addresses)})
		}
	}
	if serverName != "" {
		settings = append(settings, [2]string{"tls_server_name", draft.Quote(serverName)})
	}
	return settings
}

// certificateSettings checks a certificate and its key. It returns the keys that present them, and says whose they are.
func (q *ForgeRequest) certificateSettings(ctx context.Context, certificate, key policy.SecretSource) (settings [][2]string, who string, _ error) {
	certificatePEM, certificateCall, err := q.readSecretFile(ctx, certificate)
	if err != nil {
		return nil, "", err
	}
	keyPEM, keyCall, err := q.readSecretFile(ctx, key)
	if err != nil {
		return nil, "", err
	}
	pair, err := keypair.Parse(certificatePEM, keyPEM)
	if err == nil {
		err = keypair.CheckExpiry(pair)
	}
	if err != nil {
		return nil, "", fmt.Errorf("%s: %w", textfile.Printable(fspath.Abbreviate(certificate.File, q.Home)), err)
	}
	if settings = [][2]string{{"certificate", certificateCall}}; keyCall != certificateCall {
		settings = append(settings, [2]string{"key", keyCall})
	}
	return settings, fmt.Sprintf("the certificate of %s, which expires on %s", pair.Leaf.Subject, pair.Leaf.NotAfter.Format(time.DateOnly)), nil
}
