package run

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"sync"

	"github.com/postern/postern/dnsfilter"
	"github.com/postern/postern/internal/network/ca"
	"github.com/postern/postern/internal/network/dial"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/serve/gateway"
	"github.com/postern/postern/internal/session/sandboxapi"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/proxy"
)

// serverKeys are a server's certificates.
type serverKeys struct {
	inspection *tls.Certificate
	identity   *x509.Certificate // nil if there is none
	own        *ca.Renewed       // nil with no port
}

// loadKeys makes a CA for this run only if there is no port, and none is named.
func (v *server) loadKeys() (err error) {
	if v.CA == "" && !v.hasPort() {
		v.keys.inspection, err = ca.Ephemeral()
		return err
	} else if v.CA == "" {
		v.CA = ca.In(v.project.StateDir)
	}
	if v.Certificate == (ca.Pair{}) {
		v.Certificate = v.CA.Gateway()
	}
	for _, path := range []string{v.CA.Inspection().Key, v.CA.Identity().Certificate, v.Certificate.Key} {
		if inReach(v.project.Abs(path), v.writable) {
			return fmt.Errorf("%s is where a sandbox could change it; keep the CA and the gateway's key outside the workspace", path)
		}
	}
	if v.keys.inspection, err = v.CA.Root(v.CA.Inspection()); err != nil || !v.hasPort() {
		return err
	}
	usesOwnCA := slices.ContainsFunc(v.policy.Clients(), func(c *policy.Client) bool {
		return slices.ContainsFunc(c.Certificates, func(want policy.ClientCertificate) bool { return want.Roots == "" })
	})
	if v.keys.identity, err = ca.ReadCertificate(v.CA.Identity().Certificate); err != nil && (usesOwnCA || !errors.Is(err, fs.ErrNotExist)) {
		return fmt.Errorf("can't read the root of clients' certificates: %w", err)
	}
	if v.keys.own, err = v.Certificate.Follow(); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the gateway has no certificate of its own: %w\n  to make one: postern ca server --dir %s NAME", err, v.CA)
	}
	return err
}

// openDoors makes the one proxy, or a gateway with one for each client.
func (v *server) openDoors() (closeDoors func(), err error) {
	if v.Listeners.Health != nil {
		v.health.State, v.observe = v.state, v.health.Observe
	}
	config := v.proxyConfig()
	own, reserved := tcpAddresses(v.TLS, v.Listeners.Health, v.DNSStreams), config.Reserved
	config.Authority = v.keys.inspection
	config.Reserved = func(port uint16) bool {
		return slices.ContainsFunc(own, func(at netip.AddrPort) bool { return at.Port() == port }) || reserved(port)
	}
	if len(v.policy.Clients()) == 0 {
		v.reloading.follow = func(p *policy.Policy) []string {
			if len(p.Clients()) > 0 {
				return []string{"client blocks, as this server began with none"}
			}
			return nil
		}
		config.Names = &dnsfilter.Filter{Policy: v.currentPolicy, Record: v.record}
		front := v.newDesk()
		front.Attach = &sandboxapi.Attaching{
			Policy: v.currentPolicy, Resolve: config.Names.Answer,
			Kit: func(p *policy.Policy) sandboxapi.Kit { return v.kit(p, v.broker) },
		}
		config.Broker, config.Desk = v.broker, front
		v.door, err = proxy.New(config)
		return sync.OnceFunc(func() { v.door.Close() }), err
	}
	if err := v.findDNSAnswers(); err != nil {
		return nil, err
	}
	c := gateway.Config{
		Proxy: config, Check: v.checkClient, NewBroker: v.newBroker, Kit: v.kit, Root: v.keys.identity, Metrics: &v.health.Metrics,
		Places: secret.Places{Environ: v.environ, Client: dial.OwnClient(v.policy, v.environ)},
	}
	if v.keys.own != nil {
		c.Certificate = v.keys.own.Current
	}
	v.gateway = gateway.New(c)
	if err := errors.Join(v.gateway.Follow(v.policy)...); err != nil {
		v.gateway.Close()
		return nil, err
	}
	v.reloading.clients = v.gateway.Follow
	return sync.OnceFunc(v.gateway.Close), nil
}

// checkClient is for a client that a reload brings, whose secrets prepare has not seen.
func (v *server) checkClient(c *policy.Client) error {
	for _, doc := range c.Policy.Documents() {
		if doc.Layer != policy.Admin && v.reloading.exposed(doc) {
			if err := v.project.CheckClientSources(c, doc); err != nil {
				return err
			}
		}
	}
	return checkUses(c.Policy, slices.Concat(credentialSecrets(c.Policy.Credentials()), issuerSecrets(c)), v.writable, v.environ)
}

// findDNSAnswers falls back on the addresses that the gateway listens at.
func (v *server) findDNSAnswers() error {
	if v.DNSAnswers != nil || v.DNSStreams == nil && v.DNSPackets == nil {
		return nil
	}
	for _, at := range tcpAddresses(v.TLS) {
		if !at.Addr().IsUnspecified() {
			v.DNSAnswers = append(v.DNSAnswers, at.Addr().Unmap())
		}
	}
	if v.DNSAnswers == nil {
		return errors.New("the gateway listens on every address, so DNS can't tell which one its clients use; give --dns-answer ADDRESS")
	}
	return nil
}
