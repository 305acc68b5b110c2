package run

import (
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/postern/postern/internal/session/clientenv"
	"github.com/postern/postern/sandbox"
)

// bundlePath is, inside, the host's trusted roots and the run's CA.
const bundlePath = sandbox.OwnDir + "/" + clientenv.Bundle

// certificates has clients trust ca, which is PEM, and the host's roots. The
// bundle is at its own path and in the system bundle's place.
func (s *session) certificates(ca []byte) (furnishing, error) {
	system := ""
	for _, path := range clientenv.SystemBundles {
		if _, err := os.Stat(path); err == nil {
			system, _ = realPath(path)
			break
		}
	}
	read := sync.OnceValues(func() (roots bundle, anchors [][]byte) {
		// With no roots on the host, none inside is no surprise.
		roots, _ = readBundle(system)
		// Java and Chromium keep roots of their own choosing, and get only what the user has added.
		added := ca
		if name := os.Getenv("SSL_CERT_FILE"); name != "" {
			if path, _ := realPath(s.project.Abs(name)); path != system {
				if own, err := readBundle(path); err == nil {
					roots, added = own, slices.Concat(ca, own.beyond(roots))
				}
			}
		}
		return roots, decodePEM(added)
	})
	f := s.certifi()
	f.slow = []sandbox.SlowFile{{Paths: []string{bundlePath}, Content: func() []byte {
		roots, _ := read()
		return append(roots.text, ca...)
	}}}
	if system != "" {
		f.slow[0].Paths = append(f.slow[0].Paths, system)
	}
	clientenv.Variables(f.env).Trust(bundlePath)
	maps.Copy(f.env, chromiumVariables)
	anchors := func() [][]byte {
		_, anchors := read()
		return anchors
	}
	for _, more := range []furnishing{s.java(anchors), s.chromium(anchors)} {
		maps.Copy(f.files, more.files)
		f.slow = append(f.slow, more.slow...)
	}
	return f, nil
}
