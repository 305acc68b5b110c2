package policy

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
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
	f.readText(text)
	return nil
}
