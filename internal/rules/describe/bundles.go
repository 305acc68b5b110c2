package describe

import (
	"fmt"
	"strings"
	"time"

	"github.com/postern/postern/internal/format/bundle"
	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// readBundles adds the bundles that a document subscribes to, which the policy reads before it.
func (s sources) readBundles(pol *policy.Policy, doc policy.Document) {
	for _, sub := range pol.Subscriptions() {
		if sub.At.Path == doc.Path && sub.Bundle != nil {
			raw, _ := sub.Bundle.Read(bundle.PolicyFile)
			text, _ := textfile.Decode(raw)
			s.read(text, policy.Position{Layer: doc.Layer, File: origin.Bundle.Named(sub.Name + "/" + bundle.PolicyFile)})
		}
	}
}

func presetFile(name string) string {
	if owner, short, bundled := strings.Cut(name, "/"); bundled {
		return origin.Bundle.Named(owner + "/" + bundle.PresetPath(short))
	}
	return origin.Preset.Named(name)
}

// bundles lists the subscriptions without their URLs, whose queries may hold a key.
func (l *listing) bundles() {
	for _, sub := range l.pol.Subscriptions() {
		if sub.Bundle == nil {
			continue
		}
		text := fmt.Sprintf("serial %d, signed by key %s", sub.Bundle.Serial, bundle.KeyID(sub.Bundle.Key))
		if sub.Lapsed {
			text += "; its grants have lapsed"
		} else if !sub.Bundle.Expires.IsZero() {
			text += "; expires at " + sub.Bundle.Expires.UTC().Format(time.RFC3339)
		}
		l.add("bundle", sub.Name, text, sub.At)
	}
}
