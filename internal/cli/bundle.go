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

// needFlags returns an error for the first of the flags that has no value.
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
	for _, s := range pol.Settings().Subscriptions {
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

const (
	passphraseVariable = "POSTERN_BUNDLE_PASSPHRASE"
	maxKeyFile         = 8 << 10
)

func keygenCommand() *cobra.Command {
	var name string
	var plain bool
	cmd := &cobra.Command{
		Use:   "keygen --out NAME [--no-passphrase]",
		Short: "Create a minisign key pair for signing bundles",
		Args:  takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := needFlags(cmd, "out"); err != nil {
				return err
			}
			return makeKeys(cmd, name+".key", name+".pub", plain)
		},
	}
	cmd.Flags().StringVar(&name, "out", "", "write `NAME`.key and NAME.pub")
	cmd.Flags().BoolVar(&plain, "no-passphrase", false, "leave the secret key unencrypted")
	return cmd
}

func makeKeys(cmd *cobra.Command, secretPath, publicPath string, plain bool) (err error) {
	for _, path := range []string{secretPath, publicPath} {
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s exists, and a key is never replaced; give --out another name", path)
		}
	}
	passphrase := ""
	if !plain {
		if passphrase, err = readPassphrase(cmd.ErrOrStderr(), secretPath, true); err != nil {
			return fmt.Errorf("%w\n  for a key without one: --no-passphrase", err)
		}
	}
	secret, public, err := bundle.NewKey(passphrase)
	if err != nil {
		return err
	}
	if err := createFile(secretPath, secret, 0o600); err != nil {
		return err
	}
	if err := createFile(publicPath, public, 0o644); err != nil {
		return errors.Join(err, os.Remove(secretPath))
	}
	key, err := bundle.PublicKey(string(public))
	fmt.Fprintf(cmd.OutOrStdout(), "wrote %s, which must stay secret, and %s\nsubscribers need: public_keys = [%q]\n", secretPath, publicPath, key)
	return err
}

// readPassphrase gets the passphrase from the environment variable, or else from the terminal, or else from
// stdin.
func readPassphrase(stderr io.Writer, keyPath string, isNew bool) (string, error) {
	if word := os.Getenv(passphraseVariable); word != "" {
		return word, nil
	}
	if !stdinIsTerminal() {
		raw, err := io.ReadAll(io.LimitReader(os.Stdin, maxKeyFile))
		line, _, _ := strings.Cut(string(raw), "\n")
		if line = strings.TrimSuffix(line, "\r"); line == "" && err == nil {
			err = fmt.Errorf("a passphrase is needed, and there is no terminal to ask at; give it on stdin or in %s", passphraseVariable)
		}
		return line, err
	}
	word, err := readHidden(os.Stdin, stderr, fmt.Sprintf("Passphrase for %s (not shown): ", keyPath))
	if err != nil || !isNew {
		return string(word), err
	} else if len(word) == 0 {
		return "", errors.New("the passphrase is empty")
	}
	again, err := readHidden(os.Stdin, stderr, "Once more: ")
	if err == nil && string(again) != string(word) {
		err = errors.New("the two passphrases differ")
	}
	return string(word), err
}

// readKeyFile reads a key from a file or a pipe. With a pipe, a key from a CI system's secrets need not touch
// the disk.
func readKeyFile(path string) (string, error) {
	if strings.HasPrefix(path, "untrusted comment:") || strings.HasPrefix(path, "RW") && len(path) > 100 {
		return "", errors.New("give the key's file, and not its text")
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	raw, err := io.ReadAll(io.LimitReader(f, maxKeyFile))
	if err != nil {
		return "", err
	}
	return textfile.Decode(raw)
}
