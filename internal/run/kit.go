package run

import (
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/x509"
	"path/filepath"

	"github.com/postern/postern/broker"
	"github.com/postern/postern/internal/network/ca"
	"github.com/postern/postern/internal/session/sandboxapi"
	"github.com/postern/postern/policy"
)

// kit is what postern attach gets, for the client whose policy and broker these are.
func (v *server) kit(p *policy.Policy, b *broker.Broker) sandboxapi.Kit {
	k := sandboxapi.Kit{
		Run:          v.id,
		Roots:        string(ca.PEM(v.keys.inspection.Leaf.Raw)) + v.policy.Upstream().Roots,
		Set:          p.Environment().Set,
		Placeholders: b.Placeholders(),
		Files:        map[string]string{},
		Ports:        map[uint16]string{},
		StandIns:     p.DNS().Range,
	}
	for path, text := range b.Files() {
		if name, err := filepath.Rel(v.project.Home, path); err == nil {
			k.Files[filepath.ToSlash(name)] = string(text)
		}
	}
	for _, t := range p.LocalTargets() {
		k.Ports[t.Port] = t.String()
	}
	return k
}

// seedPlaceholders makes placeholders last as long as the CA does, so that a
// client outlives a restart with both. A key that can't be read out leaves them random.
func (v *server) seedPlaceholders() {
	if key, err := x509.MarshalPKCS8PrivateKey(v.keys.inspection.PrivateKey); err == nil {
		v.shared.seed, _ = hkdf.Key(sha256.New, key, nil, "postern placeholders v1", sha256.Size)
	}
}
