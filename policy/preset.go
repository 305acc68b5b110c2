package policy

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/bundle"
	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/internal/util/textfile"
)

// A use is one request for a preset, from a use key or a flag.
type use struct {
	name string
	at   Position

	within      *Subscription // within is the bundle that asks for the preset, or nil.
	expiresWith *Subscription // The preset's grants end when this bundle's do.
}

func (u use) lapsed() bool { return u.expiresWith != nil && u.expiresWith.Lapsed }

// order sorts uses by layer, however deeply they are nested. Within a layer, uses by a lapsed bundle come
// last, so that another user of the same preset still gets its grants.
func (u use) order() int {
	turn := 2 * slices.Index([]Layer{Admin, User, Project, Flags}, u.at.Layer)
	if u.lapsed() {
		turn++
	}
	return turn
}

func (p Position) inPreset() bool { return p.Path == "" && p.Line > 0 }

// loadPresets adds each preset once, to the first layer that uses it. If that use grants nothing (a lapsed
// bundle, or a gateway operator's own policy), the preset is loaded again for the next layer that uses it.
func (l *loader) loadPresets(find func(string, []string) (string, error), digest io.Writer) {
	if find == nil {
		find = func(string, []string) (string, error) { return "", errors.New("there are no presets here") }
	}
	lapsedGrants := map[string][]*Rule{} // The key is the preset's name.
	// A preset may use others, so the list can grow.
	for len(l.uses) > 0 {
		slices.SortStableFunc(l.uses, func(a, b use) int { return cmp.Compare(a.order(), b.order()) })
		u := l.uses[0]
		l.uses = l.uses[1:]
		owner, name := l.bundledPreset(u)
		if owner != nil {
			u.name = owner.Name + "/" + name
		}
		lapsed := u.lapsed() || l.isPersonal(u.at.Layer) || owner != nil && owner.Lapsed
		if dead, ok := lapsedGrants[u.name]; ok && !lapsed {
			l.policy.grants = slices.DeleteFunc(l.policy.grants, func(r *Rule) bool { return slices.Contains(dead, r) })
			delete(lapsedGrants, u.name)
		} else if slices.Contains(l.policy.presets, u.name) {
			continue
		} else {
			l.policy.presets = append(l.policy.presets, u.name)
		}
		grants := len(l.policy.grants)
		var err error
		if owner != nil {
			err = l.loadBundledPreset(owner, name, u)
		} else {
			err = l.loadPreset(find, u, digest)
		}
		if lapsed {
			lapsedGrants[u.name] = slices.Clone(l.policy.grants[grants:])
		}
		if err != nil {
			l.problems = append(l.problems, problemAt(u.at, "preset %.100q: %v", u.name, err))
		}
	}
}

func (l *loader) loadPreset(find func(string, []string) (string, error), u use, digest io.Writer) error {
	text, known := l.policy.presetTexts[u.name]
	// A bundle's preset does not outlive its subscription.
	if !known || strings.Contains(u.name, "/") {
		var err error
		if text, err = find(u.name, slices.Clone(l.policy.filesystem.Write)); err != nil {
			if l.outlivesSubscription(u) {
				l.policy.presetTexts[u.name] = ""
				l.warn(u.at, fmt.Sprintf("preset %.100q has no bundle any more: this run goes on without it, and the next won't start", u.name))
				return nil
			}
			return l.suggestBundled(u.name, err)
		}
		l.policy.presetTexts[u.name] = text
	}
	fmt.Fprintf(digest, "%s %q\n", u.name, text)
	f := &fileLoader{loader: l, doc: Document{File: File{Layer: u.at.Layer}}, digest: sha256.New(), preset: u.name, expiresWith: u.expiresWith}
	f.readParsed(f.ParseOwn(text), text)
	return nil
}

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
