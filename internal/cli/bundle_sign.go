package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/format/bundle"
	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/internal/util/atomicfile"
	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/policy"
)

type signFlags struct{ key, serial, expires, name, out string }

func signCommand() *cobra.Command {
	var f signFlags
	cmd := &cobra.Command{
		Use:     "sign DIR --key K --serial N [--expires D] [--name NAME] --out FILE",
		Short:   "Test DIR's policy.hcl, and sign it with its lists and presets",
		Example: "  postern bundle sign org --key org.key --serial 7 --expires 30d --out org.bundle",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := needFlags(cmd, "key", "serial", "out"); err != nil {
				return err
			}
			b, err := f.header(args[0])
			if err != nil {
				return usageError(cmd, err)
			}
			if err := f.sign(cmd, args[0], b); err != nil {
				return fmt.Errorf("nothing was signed: %w", err)
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.key, "key", "", "the secret key's `FILE`")
	flags.StringVar(&f.serial, "serial", "", "the bundle's serial `NUMBER`, which must be higher than that of the previous one")
	flags.StringVar(&f.expires, "expires", "90d", "`WHEN` it expires: 30d, 12h, 2027-01-31, a time with its zone, or never")
	flags.StringVar(&f.name, "name", "", "the bundle's `NAME`, which subscribers use as their block's label; by default, the name of DIR")
	flags.StringVar(&f.out, "out", "", "the `FILE` to write")
	return cmd
}

// header returns the bundle without its files.
func (f signFlags) header(dir string) (*bundle.Bundle, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	b := &bundle.Bundle{Name: cmp.Or(f.name, filepath.Base(dir))}
	if err := bundle.CheckName(b.Name); err != nil {
		return nil, fmt.Errorf("%w; give one with --name", err)
	}
	if b.Serial, err = strconv.ParseUint(f.serial, 10, 64); err != nil || b.Serial == 0 {
		return nil, errors.New("--serial takes a whole number, from 1")
	}
	if f.expires != "never" {
		b.Expires, err = parseExpiry(f.expires)
	}
	return b, err
}

func parseExpiry(text string) (time.Time, error) {
	if d, ok := syntax.ParseDuration(text); ok && text[0] >= '0' && text[0] <= '9' {
		return time.Now().Add(d).Truncate(time.Second), nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339, "2006-01-02T15:04Z07:00"} {
		if t, err := time.Parse(layout, text); err == nil && t.Unix() >= 0 && t.UTC().Year() <= 9999 {
			return t.Truncate(time.Second), nil
		}
	}
	return time.Time{}, errors.New("--expires takes a length of time, as in 30d or 12h, a date in UTC, as in 2027-01-31, a time with its zone, as in 2027-01-31T18:00:00+01:00, or never")
}

func (f signFlags) sign(cmd *cobra.Command, dir string, b *bundle.Bundle) error {
	stderr := cmd.ErrOrStderr()
	keyText, err := readKeyFile(f.key)
	if err != nil {
		return fmt.Errorf("--key: %w", err)
	}
	source, err := bundle.NewSource(dir)
	if err != nil {
		return err
	}
	tests, err := testBundle(stderr, b.Name, source)
	if err != nil {
		return err
	}
	b.Files = source.Files
	if err := checkReplaceable(f.out); err != nil {
		return err
	}
	key, err := bundle.SecretKey(keyText, func() (string, error) { return readPassphrase(stderr, f.key, false) })
	if err != nil {
		return fmt.Errorf("%s: %w", f.key, err)
	}
	file, err := b.Sign(key)
	if err != nil {
		return err
	}
	public := fmt.Sprint(key.Public())
	warnOfRefusal(stderr, f.out, b, public)
	// A web server may be reading it, and must be able to.
	if err := atomicfile.Write(f.out, file, 0o644); err != nil {
		return fmt.Errorf("can't write %s: %w", f.out, err)
	}
	fmt.Fprintf(cmd.OutOrStdout(), "signed %s; %s passed\n", f.out, explain.Count(tests, "test"))
	describeBundle(cmd.OutOrStdout(), b, public)
	fmt.Fprintf(cmd.OutOrStdout(), "to subscribe, label the block with the name: bundle %q { … }\n", b.Name)
	return nil
}

// testBundle loads and tests the bundle's policy, alone and then with each preset. As a side effect, source
// reads every file that the bundle needs.
func testBundle(stderr io.Writer, name string, source *bundle.Source) (tests int, err error) {
	p, err := project.Find()
	if err != nil {
		return 0, err
	}
	presets, err := source.Presets()
	if err != nil {
		return 0, err
	}
	draft := &policy.Bundle{Read: source.Read}
	pol, err := p.LoadBundle(policy.Admin, name, draft)
	if err != nil {
		return 0, fmt.Errorf("the policy has mistakes\n%w", err)
	}
	result := pol.Check()
	tests = result.Tests
	own := result.Tests
	for _, preset := range presets {
		if pol, err = p.LoadBundle(policy.Admin, name, draft, preset); err != nil {
			return 0, fmt.Errorf("a preset has mistakes\n%w", err)
		}
		// What the preset allows may rightly change the outcome of the policy's own tests.
		with := pol.Check()
		tests += with.Tests - own
		for _, failure := range with.Failures {
			if failure.Position.File == origin.Bundle.Named(name+"/"+bundle.PresetPath(preset)) && !slices.Contains(result.Failures, failure) {
				result.Failures = append(result.Failures, failure)
			}
		}
	}
	for _, w := range result.Warnings {
		fmt.Fprintf(stderr, "postern: warning: %s\n", w)
	}
	for _, failure := range result.Failures {
		fmt.Fprintf(stderr, "postern: %s\n", failure)
	}
	if len(result.Failures) > 0 {
		return 0, fmt.Errorf("%d of %s failed", len(result.Failures), explain.Count(tests, "test"))
	}
	return tests, nil
}

// checkReplaceable stops a mistyped --out from destroying a key or a policy.
func checkReplaceable(path string) error {
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return fmt.Errorf("--out: %w", err)
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil //nolint:nilerr // there is nothing to lose
	case !info.Mode().IsRegular():
		return fmt.Errorf("--out takes a file, and %s is none", path)
	case slices.Contains([]string{".key", ".pub", ".hcl"}, filepath.Ext(path)):
		return fmt.Errorf("--out would replace %s; give the bundle a name of its own", path)
	}
	return nil
}

// warnOfRefusal warns the signer if subscribers would refuse the bundle.
func warnOfRefusal(w io.Writer, out string, b *bundle.Bundle, key string) {
	if !b.Expires.IsZero() && b.Expires.Before(time.Now()) {
		fmt.Fprintf(w, "postern: warning: its expiry, %s, is past\n", b.Expiry())
	}
	file, _ := textfile.Read(out, bundle.MaxSize)
	if old, _, err := bundle.Open(file, []string{key}); err == nil && old.Name == b.Name && old.Serial >= b.Serial && old.Digest() != b.Digest() {
		fmt.Fprintf(w, "postern: warning: %s had serial %d, and whoever has fetched that will refuse this one\n", out, old.Serial)
	}
}
