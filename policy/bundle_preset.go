package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/bundle"
	"github.com/postern/postern/internal/util/textfile"
)

// bundledPreset finds the bundle that has a preset, which is named BUNDLE/NAME,
// or within that bundle just NAME. So no bundle changes what a built-in name means to others.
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

// loadBundledPreset takes u with the preset's full name. Whoever uses it, its grants end with its bundle's.
func (l *loader) loadBundledPreset(s *Subscription, name string, u use) error {
	if s.Bundle == nil {
		return nil
	}
	if u.under == nil || !s.outlasts(u.under) {
		u.under = s
	}
	raw, err := s.Bundle.Read(bundle.PresetPath(name))
	if errors.Is(err, fs.ErrNotExist) {
		if l.running != nil && slices.Contains(l.running.presets, u.name) {
			l.policy.presetTexts[u.name] = ""
			return nil // to use a preset must not keep a run from the serial that drops it
		}
		return fmt.Errorf("bundle %q has none by that name", s.Name)
	}
	l.policy.presetTexts[u.name], _ = textfile.Decode(raw)
	return l.loadBundled(s, bundle.PresetPath(name), bundleMark+u.name, u)
}

// suggestBundled names a bundle's preset that was asked for without its bundle.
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

// outlivesSubscription reports whether a run had a bundle's preset that is now gone.
// A later layer that still names it must not keep the admin's new file from that run.
func (l *loader) outlivesSubscription(u use) bool {
	return l.running != nil && u.at.Layer != Admin && strings.Contains(u.name, "/") && slices.Contains(l.running.presets, u.name)
}
