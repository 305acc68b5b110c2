package policy

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/format/bundle"
	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/policy/internal/hclfile"
)

const (
	defaultRefresh = time.Hour
	defaultGrace   = 7 * 24 * time.Hour
)

// A Subscription is a bundle block: it says where to fetch a signed policy bundle, and whose signature to
// accept.
type Subscription struct {
	Name       string
	At         Position
	URL        string   // The scheme is https or file.
	PublicKeys []string // These are minisign public keys.
	MinSerial  uint64
	Refresh    time.Duration // Refresh is how often the bundle is fetched.
	grace      time.Duration // grace is how long the bundle's grants stay in force after it expires.

	// Bundle is the copy in use. It is nil if Config.Bundle returned nil.
	Bundle *Bundle
	// Lapsed is true if the policy was loaded without the bundle's grants.
	Lapsed bool
	// disowned is true if the copy no longer satisfies the block's keys or min_serial. A running session
	// keeps such a copy for its restrictions only.
	disowned bool
}

// A Bundle is a copy of a bundle whose signature has been verified.
type Bundle struct {
	// Serial is 0 for a draft that is not signed yet. A bundle's tests and warnings apply only to a draft.
	Serial  uint64
	Expires time.Time // Expires is zero if the bundle never expires.
	Key     string    // Key is the one of Subscription.PublicKeys that signed it.
	// Read returns one of its files, such as "policy.hcl", or fs.ErrNotExist.
	Read func(path string) ([]byte, error)
}

// Lapses returns when the bundle's grants end: its expiry plus the grace period. It is zero if they never do.
func (s Subscription) Lapses() time.Time {
	if s.Bundle == nil || s.Bundle.Expires.IsZero() {
		return time.Time{}
	}
	return s.Bundle.Expires.Add(s.grace)
}

// Warning returns a message for the user if the bundle has expired or is no longer accepted, and otherwise
// "".
func (s Subscription) Warning() string {
	const advice = "; to fetch a newer one: postern sync"
	switch now := time.Now(); {
	case s.disowned:
		return fmt.Sprintf("bundle %q no longer meets the block at %s: its grants have lapsed, and its restrictions stay", s.Name, s.At) + advice
	case s.Lapses().IsZero() || now.Before(s.Bundle.Expires):
		return ""
	case now.Before(s.Lapses()):
		return fmt.Sprintf("bundle %q expired at %s, and its grants will lapse at %s", s.Name, inUTC(s.Bundle.Expires), inUTC(s.Lapses())) + advice
	}
	return fmt.Sprintf("bundle %q expired at %s: its grants have lapsed, and its restrictions stay", s.Name, inUTC(s.Bundle.Expires)) + advice
}

func inUTC(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func (f *fileLoader) readBundles(top *hclfile.Block) {
	for _, b := range top.Labelled("bundle") {
		if f.preset != "" || f.doc.Layer != Admin && f.doc.Layer != User {
			b.Fail("a bundle's signer can do all that you can, so only your own policy or the admin's can subscribe to one; put this in ~/.config/postern/policy.hcl")
			continue
		}
		before := len(f.Mistakes)
		s := f.readSubscription(b)
		i := slices.IndexFunc(f.policy.bundles, func(other Subscription) bool { return other.Name == s.Name })
		switch {
		case len(f.Mistakes) > before:
		case i < 0:
			f.subscribe(s)
		case f.policy.bundles[i].At.Layer == Admin && s.At.Layer != Admin:
			// This is only a warning, so that an admin can take over a subscription without breaking users'
			// runs.
			f.warn(s.At, fmt.Sprintf("this block has no effect: the admin subscribes to bundle %q at %s", s.Name, f.policy.bundles[i].At))
		default:
			b.Fail(fmt.Sprintf("bundle %q is already at %s; remove one of them", s.Name, f.policy.bundles[i].At))
		}
	}
}

func (f *fileLoader) readSubscription(b *hclfile.Block) Subscription {
	s := Subscription{Name: b.Label, At: f.at(b.Line), Refresh: defaultRefresh, grace: defaultGrace}
	if err := bundle.CheckName(s.Name); err != nil {
		b.Fail(err.Error())
	}
	address, keys := b.Get("url"), b.Get("public_keys")
	if s.URL = address.Text(); s.URL != "" {
		if err := checkBundleURL(s.URL); err != nil {
			address.Fail(err.Error())
		}
	}
	for _, item := range keys.List() {
		key, err := bundle.PublicKey(item.Text)
		if err != nil {
			f.Fail(item.Line, err.Error())
		}
		s.PublicKeys = append(s.PublicKeys, key)
	}
	if v := b.Get("min_serial"); v.Present() {
		var err error
		if s.MinSerial, err = strconv.ParseUint(v.Number(), 10, 64); err != nil {
			v.Fail("min_serial takes a whole number, without quotes")
		}
	}
	var ok bool
	refresh, grace := b.Get("refresh"), b.Get("grace")
	if text := refresh.Text(); text != "" {
		if s.Refresh, ok = syntax.ParseDuration(text); !ok || s.Refresh < time.Second {
			refresh.Fail(`refresh is a length of time of at least a second, as in "15m" or "1d"`)
		}
	}
	if text := grace.Text(); text != "" {
		if s.grace, ok = syntax.ParseDuration(text); !ok && !slices.Contains([]string{"0", "0s", "0m", "0h", "0d"}, text) {
			grace.Fail(`grace is a length of time, as in "3d", or "0s" for none`)
		}
	}
	if b.Finish() && (!address.Present() || !keys.Present() || keys.IsEmptyList()) {
		b.Fail(`a bundle needs both url = "https://…" and public_keys = ["RW…"]`)
	}
	return s
}

func checkBundleURL(text string) error {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "https" && u.Scheme != "file":
		return errors.New("url must start with https:// or file://")
	case u.User != nil:
		return errors.New("a password is never written in a policy; serve the bundle without one, since its signature protects it")
	case u.Scheme == "https":
		_, err = ParseTarget(u.Host, 1)
		return err
	case u.Host != "" && u.Host != localhost || !strings.HasPrefix(u.Path, "/") || u.RawQuery != "" || u.Fragment != "":
		return errors.New(`a file's url has its whole path after two slashes, as in "file:///srv/org.bundle"`)
	}
	return nil
}
