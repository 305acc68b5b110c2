// Command generate writes postern's man pages, completions and AppArmor profile into a directory.
//
//	go run ./packaging/generate DIR VERSION
//
// The pages are dated by SOURCE_DATE_EPOCH, if that is set.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/postern/postern/internal/cli"
	"github.com/postern/postern/internal/cli/doctor"
)

// installed is where the .deb puts the program.
const installed = "/usr/bin/postern"

func main() {
	err := errors.New("usage: generate DIR VERSION")
	if len(os.Args) == 3 {
		err = generate(os.Args[1], os.Args[2])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "generate:", err)
		os.Exit(1)
	}
}

func generate(dir, version string) error {
	man, completions := filepath.Join(dir, "man"), filepath.Join(dir, "completions")
	profile, err := doctor.Profile(installed)
	if err := errors.Join(err, os.MkdirAll(man, 0o755), os.MkdirAll(completions, 0o755)); err != nil {
		return err
	}
	root := cli.Root()
	root.DisableAutoGenTag = true
	root.InitDefaultCompletionCmd()
	err = errors.Join(
		os.WriteFile(filepath.Join(dir, doctor.ProfileName(installed)), []byte(profile), 0o644),
		root.GenBashCompletionFileV2(filepath.Join(completions, "postern.bash"), true),
		root.GenZshCompletionFile(filepath.Join(completions, "_postern")),
		root.GenFishCompletionFile(filepath.Join(completions, "postern.fish"), true),
		root.GenPowerShellCompletionFileWithDesc(filepath.Join(completions, "postern.ps1")),
	)
	asMarkdown(root)
	return errors.Join(err, doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "postern " + version, Manual: "postern manual"}, man))
}

// asMarkdown escapes the help texts, which the generator reads as Markdown.
func asMarkdown(cmd *cobra.Command) {
	escape := strings.NewReplacer(`\`, `\\`, "*", `\*`, "_", `\_`, "<", `\<`, "[", `\[`, "`", "\\`").Replace
	lines := strings.Split(cmd.Long, "\n")
	for i, line := range lines {
		if strings.HasPrefix(line, "  ") || strings.HasPrefix(line, "\t") {
			lines[i] = "    " + line // a block that keeps its layout
			if i > 0 && !strings.HasPrefix(lines[i-1], "    ") && !strings.HasPrefix(lines[i-1], "\n") {
				lines[i] = "\n" + lines[i]
			}
		} else {
			lines[i] = escape(line)
		}
	}
	cmd.Long = strings.Join(lines, "\n")
	for _, sub := range cmd.Commands() {
		asMarkdown(sub)
	}
}
