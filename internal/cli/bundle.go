package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/format/bundle"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/internal/workspace/project"
)

func bundleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bundle keygen|sign|verify",
		Short: "Sign and verify policy bundles, which many machines can subscribe to",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return usageError(cmd, errors.New("bundle takes one of keygen, sign and verify"))
		},
	}
	cmd.AddCommand(keygenCommand(), signCommand(), verifyBundleCommand())
	return cmd
}

// needFlags names the first of the flags that has no value.
func needFlags(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if cmd.Flag(name).Value.String() == "" {
			return usageError(cmd, fmt.Errorf("--%s is missing", name))
		}
	}
	return nil
}

func verifyBundleCommand() *cobra.Command {
	var given []string
	cmd := &cobra.Command{
		Use:     "verify FILE [--key NAME.pub]",
		Short:   "Check a bundle's signature, and show what it holds",
		Example: "  postern bundle verify org.bundle --key org.pub",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			keys, err := verifyingKeys(given)
			if err != nil {
				return err
			}
			file, err := textfile.Read(args[0], bundle.MaxSize)
			if err != nil {
				return err
			}
			b, key, err := bundle.Open(file, keys)
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			describeBundle(cmd.OutOrStdout(), b, key)
			if !b.Expires.IsZero() && !time.Now().Before(b.Expires) {
				return fmt.Errorf("%s: its signature is good, but it expired at %s", args[0], b.Expiry())
			}
			return nil
		},
	}
	cmd.Flags().StringArrayVar(&given, "key", nil, "a public `KEY`, or its file; by default, those of the policy's bundle blocks")
	return cmd
}

func verifyingKeys(given []string) (keys []string, err error) {
	for _, text := range given {
		key, err := bundle.PublicKey(text)
		if _, missing := os.Stat(text); err != nil && (missing == nil || !strings.HasPrefix(text, "RW")) {
			if text, err = readKeyFile(text); err == nil {
				key, err = bundle.PublicKey(text)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("--key: %w", err)
		}
		keys = append(keys, key)
	}
	if keys != nil {
		return keys, nil
	}
	p, err := project.Find()
	if err != nil {
		return nil, err
	}
	pol, err := p.Subscribers()
	for _, s := range pol.Subscriptions() {
		keys = append(keys, s.PublicKeys...)
	}
	if keys == nil {
		return nil, errors.Join(err, errors.New("the policy has no bundle block to take public keys from; give one with --key NAME.pub"))
	}
	return keys, nil
}

func describeBundle(w io.Writer, b *bundle.Bundle, key string) {
	fmt.Fprintf(w, "name     %s\nserial   %d\nexpires  %s\nkey      %s (id %s)\n", b.Name, b.Serial, b.Expiry(), key, bundle.KeyID(key))
	for _, path := range b.Paths() {
		fmt.Fprintf(w, "file     %s (%s)\n", path, explain.Count(len(b.Files[path]), "byte"))
	}
}
