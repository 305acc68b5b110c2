package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/bundle"
	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/internal/util/textfile"
)

// bundledPreset returns the bundle that provides a preset, or nil for a built-in one. A bundle's preset is
// named BUNDLE/NAME, and plain NAME works only inside that bundle. So no bundle can change what a built-in
// name means elsewhere.
func (l *loader) bundledPreset(u use) (s *Subscription, name string) {
	s, name = u.within, u.name
	if owner, rest, qualified := strings.Cut(u.name, "/"); qualified {
		s, name = nil, rest
		if i := slices.IndexFunc(l.policy.bundles, func(s Subscription) bool { return s.Name == owner }); i >= 0 {
			s = &l.policy.bundles[i]
		}
		return s, name
	}
	if s != nil {
		if _, err := s.Bundle.Read(bundle.PresetPath(name)); !errors.Is(err, fs.ErrNotExist) {
			return s, name
		}
	}
	return nil, name
}

// loadBundledPreset loads a bundle's preset, whose full name is u.name. Its grants end when the bundle's do,
// whichever layer uses it.
func (l *loader) loadBundledPreset(s *Subscription, name string, u use) error {
	if s.Bundle == nil {
		return nil
	}
	if u.expiresWith == nil || !s.outlasts(u.expiresWith) {
		u.expiresWith = s
	}
	raw, err := s.Bundle.Read(bundle.PresetPath(name))
	if errors.Is(err, fs.ErrNotExist) {
		if l.running != nil && slices.Contains(l.running.presets, u.name) {
			l.policy.presetTexts[u.name] = ""
			return nil // A user of a dropped preset must not block the reload to a newer bundle.
		}
		return fmt.Errorf("bundle %q has none by that name", s.Name)
	}
	l.policy.presetTexts[u.name], _ = textfile.Decode(raw)
	return l.loadBundled(s, bundle.PresetPath(name), origin.Bundle.Named(u.name), u)
}

// suggestBundled returns err, or a better error if a bundle has a preset with this name.
func (l *loader) suggestBundled(name string, err error) error {
	for _, s := range l.policy.bundles {
		if s.Bundle == nil {
			continue
		} else if _, missing := s.Bundle.Read(bundle.PresetPath(name)); missing == nil {
			return fmt.Errorf("there is none by that name; did you mean %q?", s.Name+"/"+name)
		}
	}
	return err
}

// outlivesSubscription reports whether the running policy used a bundle's preset that is now gone. A user's
// file that still names the preset must not block the reload of the admin's file.
func (l *loader) outlivesSubscription(u use) bool {
	return l.running != nil && u.at.Layer != Admin && strings.Contains(u.name, "/") && slices.Contains(l.running.presets, u.name)
}
