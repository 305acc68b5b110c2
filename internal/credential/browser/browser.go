// Package browser lets the user sign in with Chromium or Chrome on a fresh profile, and reads the cookies.
//
// It speaks the DevTools protocol over two pipes, so no port opens through which
// another program could drive the browser.
package browser

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/credential/cookies"
	"github.com/postern/postern/internal/util/environ"
)

// pollPause is how often the cookies are read. They are polled because they can't be read once the user has quit the
// browser.
const pollPause = 200 * time.Millisecond

// Find returns the program that the user has named, or else the first known one that is installed.
func Find(named string, env []string) (string, error) {
	if named != "" {
		if strings.ContainsRune(named, filepath.Separator) {
			named, _ = filepath.Abs(named)
		}
		if path, ok := environ.LookPath(env, named); ok {
			return path, nil
		}
		return "", fmt.Errorf("there is no program %q; give --browser the name or path of Chromium or Chrome", named)
	}
	for _, name := range []string{
		"chromium", "google-chrome", "google-chrome-stable", "chromium-browser", "chrome",
		"/Applications/Google Chrome.app/Contents/MacOS/Google Chrome", "/Applications/Chromium.app/Contents/MacOS/Chromium",
	} {
		if path, ok := environ.LookPath(env, name); ok {
			return path, nil
		}
	}
	return "", errors.New("neither Chromium nor Chrome is on PATH; name one with --browser, or import cookies with --from")
}

// A SignIn describes one session in which the user signs in with a browser.
type SignIn struct {
	Program string
	Environ []string
	// Profile is a directory that nothing else uses. Run empties it first, and removes it at the end.
	Profile string
	Page    string // the page to open; may be empty
	// Opened is called once the window is open. The sign-in ends when the returned channel or the last window is
	// closed.
	Opened func() <-chan struct{}
}

// Run opens the browser, waits for the sign-in to end, and returns the cookies of all sites.
func (s SignIn) Run(ctx context.Context) (all []cookies.Cookie, err error) {
	if err := removeProfile(s.Profile); err != nil {
		return nil, err
	}
	if err := os.Mkdir(s.Profile, 0o700); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, removeProfile(s.Profile)) }()
	b, err := start(s)
	if err != nil {
		return nil, err
	}
	defer b.stop()
	if err := b.open(ctx, cmp.Or(s.Page, "about:blank")); err != nil {
		return nil, cmp.Or(context.Cause(ctx), b.didNotStart(err))
	}
	done := s.Opened()
	for last := false; ; {
		open, err := b.hasWindow(ctx)
		if err == nil {
			var latest []cookies.Cookie
			if latest, err = b.cookies(ctx); err == nil {
				all = latest
			}
		}
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case errors.Is(err, errGone), errors.Is(err, errRefused) && all != nil, err == nil && (last || !open):
			// A browser that is quitting may refuse a command before it exits.
			return all, nil
		case err != nil:
			return nil, err
		}
		select {
		case <-done:
			last = true
		case <-ctx.Done():
		case <-time.After(pollPause):
		}
	}
}

// removeProfile retries for a while, because the browser's child processes may still write to dir as they exit.
func removeProfile(dir string) (err error) {
	for range 40 {
		if err = os.RemoveAll(dir); err == nil {
			return nil
		}
		time.Sleep(50 * time.Millisecond)
	}
	return fmt.Errorf("the browser's profile is left, with your sign-in in it; remove %s: %w", dir, err)
}

// open opens the page in a new browser context. Unlike the profile's default context, that keeps cookies off the disk,
// and keeps session cookies after its last window closes.
func (b *process) open(ctx context.Context, page string) (err error) {
	if b.context, err = call[browserContext](ctx, b, "Target.createBrowserContext", none{}); err != nil {
		return err
	}
	_, err = call[none](ctx, b, "Target.createTarget", struct {
		browserContext
		URL string `json:"url"`
	}{b.context, page})
	return err
}

type browserContext struct {
	ID string `json:"browserContextId"`
}

func (b *process) hasWindow(ctx context.Context) (bool, error) {
	type target struct {
		browserContext
		Type string
	}
	got, err := call[struct{ TargetInfos []target }](ctx, b, "Target.getTargets", none{})
	return slices.Contains(got.TargetInfos, target{b.context, "page"}), err
}

// devtoolsCookie is the protocol's Network.Cookie.
type devtoolsCookie struct {
	Name, Value, Domain, Path string
	Expires                   float64
	Secure, HTTPOnly          bool
	SameSite                  cookies.SameSite
	PartitionKey              struct{ HasCrossSiteAncestor bool }
}

func (b *process) cookies(ctx context.Context) (all []cookies.Cookie, err error) {
	got, err := call[struct{ Cookies []devtoolsCookie }](ctx, b, "Storage.getCookies", b.context)
	for _, c := range got.Cookies {
		if c.PartitionKey.HasCrossSiteAncestor {
			continue // a partitioned cookie, sent only from frames within another site
		}
		domain, subdomains := strings.CutPrefix(c.Domain, ".")
		all = append(all, cookies.Cookie{
			Name: c.Name, Value: c.Value, Domain: domain, Subdomains: subdomains, Path: c.Path,
			Expires: cookies.Expiry(c.Expires), Secure: c.Secure, HTTPOnly: c.HTTPOnly, SameSite: c.SameSite,
		})
	}
	return all, err
}
