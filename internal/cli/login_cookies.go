package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/credential/browser"
	"github.com/postern/postern/internal/credential/cookies"
	"github.com/postern/postern/internal/secret/store"
	"github.com/postern/postern/internal/util/textfile"
)

// maxCookieFile is more than all the cookies that a browser holds.
const maxCookieFile = 16 << 20

func (a *account) cookieKeeper() *cookies.Keeper {
	return cookies.NewKeeper(a.credential, os.Environ(), a.db.Tokens())
}

func (a *account) loginWithCookies(cmd *cobra.Command, flags loginFlags) error {
	keeper := a.cookieKeeper()
	if err := keeper.Prepare(); err != nil {
		return err
	}
	get, advice := a.signInWithBrowser, "sign in before you close the window, and see that its hosts include the site's"
	if flags.from != "" {
		get, advice = a.importCookies, "export them again while you are signed in, and see that its hosts include the site's"
	}
	all, err := get(cmd, flags)
	if err != nil {
		return err
	}
	jar, skipped, err := cookies.Fill(a.credential, all, time.Now())
	if err != nil {
		return err
	}
	for _, what := range skipped {
		fmt.Fprintf(cmd.ErrOrStderr(), "postern: left out %s\n", what)
	}
	if len(jar.Cookies) == 0 {
		return fmt.Errorf("no cookie is for its hosts and still valid, of %d in all, so nothing has changed; %s", len(all), advice)
	}
	if err := keeper.Replace(jar); err != nil {
		return err
	}
	a.describeJar(cmd.OutOrStdout(), jar, len(all))
	return nil
}

// describeJar prints the cookies' names, which the user needs for the pass setting.
func (a *account) describeJar(out io.Writer, jar *cookies.Jar, offered int) {
	fmt.Fprintf(out, "logged in for %s, with %d of %d cookies\n", a.credential.Rule.ID(), len(jar.Cookies), offered)
	names := map[string][]string{}
	for _, c := range jar.Cookies {
		domain, name := c.Domain, c.Name
		if c.Subdomains {
			domain = "." + domain
		}
		if slices.Contains(a.credential.Cookies.Pass, c.Name) {
			name += " (passed to the sandbox)"
		}
		names[domain] = append(names[domain], name)
	}
	for _, domain := range slices.Sorted(maps.Keys(names)) {
		slices.Sort(names[domain])
		fmt.Fprintf(out, "  %s: %s\n", domain, textfile.Printable(strings.Join(names[domain], ", ")))
	}
}

func (a *account) importCookies(cmd *cobra.Command, flags loginFlags) ([]cookies.Cookie, error) {
	in, name := cmd.InOrStdin(), "standard input"
	if flags.from != "-" {
		f, err := os.Open(flags.from)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		in, name = f, flags.from
		path, _ := filepath.Abs(name)
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() && a.inReach(path) {
			fmt.Fprintf(cmd.ErrOrStderr(), "postern: a sandbox can read %s, and so your session; delete it before the next run\n", name)
		}
	}
	raw, err := io.ReadAll(io.LimitReader(in, maxCookieFile+1))
	if err != nil {
		return nil, err
	} else if len(raw) > maxCookieFile {
		return nil, fmt.Errorf("%s has over %d MiB; export only the site's cookies", name, maxCookieFile>>20)
	}
	all, err := cookies.ReadNetscape(raw)
	if err != nil {
		return nil, fmt.Errorf("%s is not a Netscape cookies.txt: %w", name, err)
	}
	return all, nil
}

func (a *account) signInWithBrowser(cmd *cobra.Command, flags loginFlags) ([]cookies.Cookie, error) {
	if flags.noBrowser {
		return nil, errors.New("cookies come from a browser that postern opens; to use another, export a cookies.txt and give it to --from")
	}
	env := a.project.SafeEnvironment(a.writable)
	program, err := browser.Find(flags.browser, env)
	if err != nil {
		return nil, err
	} else if a.inReach(program) {
		return nil, fmt.Errorf("%s is in a place that the sandbox can write to; name another with --browser", program)
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer stop()
	unlock, err := lockProfile(ctx, env)
	if err != nil {
		return nil, err
	}
	defer unlock()
	page := a.credential.Cookies.LoginURL
	return browser.SignIn{
		// No sandbox sees the state directory.
		Program: program, Environ: env, Profile: filepath.Join(a.project.StateDir, "browser"), Page: page,
		Opened: func() <-chan struct{} {
			fmt.Fprintf(cmd.OutOrStdout(), "sign in at %s in the new window; then close it, or press Enter here\n", textfile.Printable(cmp.Or(page, "the site")))
			entered := make(chan struct{})
			go func() {
				// If stdin is at its end, only closing the window ends the sign-in.
				if _, err := bufio.NewReader(cmd.InOrStdin()).ReadString('\n'); err == nil {
					close(entered)
				}
			}()
			return entered
		},
	}.Run(ctx)
}

// lockProfile allows one browser sign-in at a time. They all use the same profile directory, so that each removes what
// a killed one has left behind.
func lockProfile(ctx context.Context, env []string) (unlock func(), err error) {
	s, err := store.Open(env)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if unlock, err = s.Lock(ctx, store.Token, "browser"); errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("another postern login has a browser open; finish that one first")
	}
	return unlock, err
}

func (a *account) forgetCookies(out io.Writer) error {
	id := a.credential.Rule.ID()
	switch found, err := a.cookieKeeper().Forget(); {
	case err != nil:
		return fmt.Errorf("can't log out of %s: %w", id, err)
	case found:
		fmt.Fprintf(out, "forgot the cookies of %s\n  the site was not told; end the session in your account's settings, or let it expire\n", id)
	default:
		fmt.Fprintf(out, "%s has no cookies\n", id)
	}
	return nil
}
