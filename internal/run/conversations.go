package run

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/agent/conversation"
	"github.com/postern/postern/internal/format/gitignore"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/workspace/mask"
	"github.com/postern/postern/internal/workspace/project"
	"github.com/postern/postern/sandbox"
)

// maxHiddenText is how much of the files that the policy hides is looked for in conversations.
const maxHiddenText = 4 << 20

// importConversations copies the user's earlier conversations into the private home. It does that once the guard has
// started, and so has found the files to mask.
func (r *runner) importConversations() error {
	if r.home.Store == "" {
		return nil
	}
	r.onStart = append(r.onStart, func(command *sandbox.Command) error {
		c := conversation.Config{
			Workspace: r.Project.Root, UserHome: r.Project.Home, Store: r.home.Store, State: r.Project.State(),
			Environ: os.Environ(), Args: r.args, Presets: r.settings.Presets,
			MayRead: r.mayCopyIn, Secrets: r.secretsToBlank, Stamps: r.secretStamps,
		}
		notes, err := conversation.Import(c)
		if r.informNow(notes...); conversation.CodexNeedsIndex(c) {
			self := programInside
			if r.opts.Posture == Landlock {
				self, _ = os.Executable()
			}
			command.Args = append([]string{self, conversation.IndexCodexCommand}, command.Args...)
		}
		return err
	})
	return nil
}

// mayCopyIn reports whether one of the user's files may be copied into the private home. One that the sandbox can
// write to may be a link to anything, and one that it sees already needs no copy.
func (r *runner) mayCopyIn(path string) bool {
	return r.Initial.LimitAllowsRead(path) && !fspath.InReach(path, r.Writable) && !fspath.WithinAny(path, r.home.Granted) &&
		!slices.ContainsFunc(r.settings.Filesystem.Hide, func(lines []string) bool {
			return gitignore.Names(lines, r.Project.Root, r.Project.Home, nil, path, filepath.Ext(path) == "")
		})
}

func (r *runner) maskedFiles() []string {
	if paths := r.masked.Load(); paths != nil {
		return *paths
	}
	return nil
}

// hiddenPaths returns what the policy hides, without postern's own files.
func (r *runner) hiddenPaths() []string {
	return slices.DeleteFunc(slices.Clone(r.layout.Hide), func(path string) bool {
		return path == r.Project.ConfigDir || path == r.Project.StateDir || path == r.Log
	})
}

// secretStamps gain a member when secretsToBlank may have more, as far as that can be told without asking a program
// or a server.
func (r *runner) secretStamps() (quick, slow []string) {
	stamp := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return hex.EncodeToString(sum[:4])
	}
	for _, use := range project.SecretUses(r.Initial) {
		if source := use.Source; source.Env != "" || source.File != "" {
			quick = append(quick, stamp(source.String()+os.Getenv(source.Env)))
		} else {
			slow = append(slow, stamp(source.String()))
		}
	}
	var files strings.Builder
	for _, path := range slices.Concat(r.maskedFiles(), r.hiddenPaths()) {
		if info, err := os.Stat(path); err == nil {
			fmt.Fprintln(&files, path, info.Size(), info.ModTime().UnixNano())
		}
	}
	return append(quick, stamp(files.String())), slow
}

// secretsToBlank returns all that the sandbox is kept from, and that an agent outside may have seen.
func (r *runner) secretsToBlank(slow bool) (*conversation.Secrets, error) {
	var hidden []mask.Hidden
	for _, entry := range os.Environ() {
		if name, value, _ := strings.Cut(entry, "="); !passes(r.settings.Environment.Pass, name) && !filepath.IsAbs(value) {
			hidden = append(hidden, mask.HiddenIn(mask.Settings, []byte(entry))...)
		}
	}
	read := func(path string, kind mask.Kind) (size int) {
		data, _ := mask.Read(path) // An agent outside can't have read it either.
		hidden = append(hidden, mask.HiddenIn(kind, data)...)
		return len(data)
	}
	for _, path := range r.maskedFiles() {
		if kind := mask.KindOf(path); kind != 0 {
			read(path, kind)
		} else {
			read(path, mask.Variables)
		}
	}
	left := maxHiddenText
	for _, top := range r.hiddenPaths() {
		_ = filepath.WalkDir(top, func(path string, _ fs.DirEntry, _ error) error {
			const leastCost = 4 << 10
			if left -= max(read(path, mask.Whole), leastCost); left <= 0 {
				return fs.SkipAll
			}
			return nil
		})
	}
	brokered, err := r.ReadSecrets(slow)
	if !slow {
		err = nil // It says only that the slow sources have not been asked.
	}
	return conversation.NewSecrets(brokered, hidden, r.Project.Root), err
}
