package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	_ "github.com/postern/postern/broker/secretservice" // links the keyring into every command
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/secret/store"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/internal/util/textfile"
)

// errSecretInArguments replaces every error about an unexpected argument or flag. Those would print it, and it may be a
// secret.
var errSecretInArguments = errors.New("unexpected argument; a secret is read from a prompt or stdin, since arguments show in ps and in your shell's history")

func secretCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "secret set|list|rm",
		Short: "Add, list or remove secrets in postern's encrypted store",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return usageError(cmd, errors.New("secret takes one of set, list and rm"))
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, _ error) error { return usageError(cmd, errSecretInArguments) })
	cmd.AddCommand(
		storeCommand("set NAME", "Store a secret, read from a prompt or stdin", 1, setSecret),
		storeCommand("list", "List the secrets' names, and say where the store's key is", 0, listSecrets),
		storeCommand("rm NAME", "Remove a secret", 1, removeSecret),
	)
	return cmd
}

func storeCommand(use, short string, names int, run func(*cobra.Command, *store.Store, []string) error) *cobra.Command {
	return &cobra.Command{
		Use:   use,
		Short: short,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > names {
				return usageError(cmd, errSecretInArguments)
			}
			return takes(names, names)(cmd, args)
		},
		PreRunE: outsideOnly,
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := store.Open(os.Environ())
			if err != nil {
				return err
			}
			return run(cmd, s, args)
		},
	}
}

func setSecret(cmd *cobra.Command, s *store.Store, args []string) error {
	name := args[0]
	if err := syntax.CheckSecretName(name); err != nil {
		return usageError(cmd, err)
	}
	text, err := readSecret(cmd.ErrOrStderr(), name)
	if err != nil {
		return fmt.Errorf("nothing was stored: %w", err)
	}
	if err := s.Put(store.Secret, name, []byte(text)); err != nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "postern: stored; a policy can use it as store(%q)\n", name)
	return noteKeyPlace(cmd.ErrOrStderr(), s)
}

func readSecret(stderr io.Writer, name string) (string, error) {
	var raw []byte
	var err error
	if stdinIsTerminal() {
		raw, err = readHidden(os.Stdin, stderr, fmt.Sprintf("Secret for %s (not shown): ", name))
	} else {
		raw, err = io.ReadAll(io.LimitReader(os.Stdin, secret.MaxSize+1))
	}
	if err != nil {
		return "", err
	}
	text, err := textfile.Decode(raw)
	switch text = textfile.Trim(text); {
	case max(len(raw), len(text)) > secret.MaxSize:
		return "", fmt.Errorf("a secret can have at most %d KiB", secret.MaxSize>>10)
	case err != nil:
		return "", errors.New("the secret is not text")
	case text == "":
		return "", errors.New("the secret is empty")
	}
	return text, nil
}

// listSecrets prints only the names to stdout, so that scripts can read them.
func listSecrets(cmd *cobra.Command, s *store.Store, _ []string) error {
	names, err := s.List(store.Secret)
	for _, name := range names {
		fmt.Fprintln(cmd.OutOrStdout(), textfile.Printable(name))
	}
	if len(names) == 0 && err == nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "postern: there are no secrets; to add one: postern secret set NAME")
	}
	return errors.Join(err, noteKeyPlace(cmd.ErrOrStderr(), s))
}

func noteKeyPlace(w io.Writer, s *store.Store) error {
	inKeyring, file, err := s.KeyPlace()
	if inKeyring {
		fmt.Fprintln(w, "postern: the store's key is in the keyring")
	} else if file != "" {
		fmt.Fprintf(w, "postern: the store's key is in the file %s (mode 0600), which any program of yours outside the sandbox can read\n",
			fspath.Abbreviate(file, os.Getenv("HOME")))
	}
	return err
}

func removeSecret(_ *cobra.Command, s *store.Store, args []string) error {
	if has, err := s.Has(store.Secret, args[0]); err != nil {
		return err
	} else if !has {
		return errors.New("no secret has that name; to see those there are: postern secret list")
	}
	return s.Delete(store.Secret, args[0])
}
