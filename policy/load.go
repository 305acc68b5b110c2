package policy

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy/internal/hclfile"
)

const (
	formatVersion = 1
	maxPolicySize = 1 << 20
	maxListSize   = 32 << 20
)

// A File is a policy file and the layer that it belongs to.
type File struct {
	Layer Layer
	Path  string
}

// Config says what Load reads.
type Config struct {
	Files []File   // Files are in order from the earliest layer to the latest.
	Allow []string // Allow lists hosts to allow in the Flags layer.
	Use   []string // Use lists presets to use in the Flags layer.
	Mode  Mode     // Mode, if not empty, sets the mode in the Flags layer.
	// Read and Write are absolute paths to grant in the Flags layer. Env has variables to pass as NAME, or to set as
	// NAME=VALUE.
	Read, Write, Env []string
	// PasteImages sets paste_images in the Flags layer.
	PasteImages bool
	// Containers adds a containers block in the Flags layer.
	Containers bool
	// Answers is HCL for the Flags layer: the rules that approvals have added for one run.
	Answers string
	// Contents maps absolute paths to text that is read in place of those files.
	Contents map[string]string
	// Running is the policy that the new one replaces on a reload, or nil. Settings that can't change during
	// a run are copied from it, and Settings.Postponed names them.
	Running *Policy
	// Admit, if not nil, lets a reload bring new and changed credentials. Its error says why the running sandbox
	// can't have one, which is then off. The caller also applies new values of set and rewrite_ssh.
	Admit func(*Policy, *Credential) error

	// Serving is true if the policy is for a gateway, whose operator owns the User layer. If there are
	// clients, that layer then grants nothing outside its client blocks.
	Serving bool

	// Preset returns the HCL of a preset. writable lists the paths outside the workspace that the sandbox may
	// write to. If Preset is nil, a use key is an error. The text counts as the program's own, so its depth of
	// nesting is not checked.
	Preset func(name string, writable []string) (string, error)
	// Bundle returns a verified copy of a subscribed bundle, or nil to load without it. If Bundle is nil, a
	// bundle block is an error.
	Bundle func(Subscription) (*Bundle, error)
	// Copies is the directory in which presets keep copies of the user's tool settings. A preset may read
	// there whatever the admin's limit says.
	Copies string
	// Environ is the host's environment. It decides which optional credentials are on, and where Vault is.
	Environ []string

	// Workspace is where relative paths in filesystem blocks start. The
	// default is the current directory.
	Workspace string
	// Home is what ~ expands to. If it is empty, a ~ is an error.
	Home string
}

// Load reads the layers and merges them. If a file has mistakes, the error is of type Problems.
func Load(c Config) (*Policy, error) {
	p, err := loadLayers(c, c.Running != nil && c.Running.withoutPersonal)
	if err == nil && c.Serving && c.Running == nil && len(p.gateway.clients) > 0 {
		// The policy has turned out to have clients, so it must not have the operator's own grants.
		return loadLayers(c, true)
	}
	return p, err
}

func loadLayers(c Config, withoutPersonal bool) (*Policy, error) {
	workspace, err := filepath.Abs(c.Workspace)
	if err != nil {
		return nil, err
	}
	l := &loader{workspace: workspace, home: c.Home, copies: c.Copies, contents: c.Contents, running: c.Running, labels: map[label]Position{}}
	// Round(0) selects the wall clock, which keeps running while a laptop sleeps.
	l.policy = &Policy{started: time.Now().Round(0), presetTexts: map[string]string{}, withoutPersonal: withoutPersonal}
	l.policy.environment.Set = map[string]string{}
	l.policy.limits = limitSet{origins: map[grant]Position{}, vaultAddress: VaultAddress(c.Environ)}
	if c.Running != nil {
		l.policy.started = c.Running.started
		maps.Copy(l.policy.presetTexts, c.Running.presetTexts)
	}
	whole := sha256.New()
	l.findBundle, l.bundleDigest = c.Bundle, whole
	for _, f := range c.Files {
		if f.Path, err = filepath.Abs(f.Path); err != nil {
			return nil, err
		}
		doc := l.loadFile(f)
		l.policy.documents = append(l.policy.documents, doc)
		fmt.Fprintln(whole, f.Layer, doc.Digest)
	}
	for _, text := range c.Allow {
		l.loadFlag(textfile.Trim(text))
		fmt.Fprintln(whole, Flags, text)
	}
	if c.Mode != "" {
		l.loadModeFlag(c.Mode)
		fmt.Fprintln(whole, Flags, "mode", c.Mode)
	}
	l.loadSandboxFlags(c, whole)
	if c.Answers != "" {
		(&fileLoader{loader: l, doc: Document{File: File{Layer: Flags}}, digest: whole}).readText(c.Answers)
		fmt.Fprintf(whole, "answers %q\n", c.Answers)
	}
	for _, name := range c.Use {
		l.uses = append(l.uses, use{name: textfile.Trim(name), at: Position{Layer: Flags, File: "--use"}})
	}
	l.loadPresets(c.Preset, whole)
	l.loadDesktopFlag(c, whole)
	l.checkRange()
	l.assignClientRules()
	l.applyLimit()
	l.policy.capSSH()
	l.policy.capSigning()
	if len(l.problems) > 0 {
		return nil, l.problems
	}
	p := l.policy
	p.digest = fmt.Sprintf("%x", whole.Sum(nil))
	for _, rules := range [][]*Rule{p.grants, p.asks, p.denies, p.quiets} {
		slices.SortStableFunc(rules, func(a, b *Rule) int {
			return cmp.Or(cmp.Compare(b.kind, a.kind), cmp.Compare(a.id, b.id))
		})
	}
	p.deriveClients(c)
	if p.dropOptional(c.Environ); c.Running != nil {
		p.reload(c.Running, c.Admit)
	}
	return p, nil
}

// A loader builds one Policy.
type loader struct {
	policy          *Policy
	workspace, home string
	copies          string
	contents        map[string]string
	running         *Policy
	labels          map[label]Position
	uses            []use
	rangeAt         Position // rangeAt is where the dns block's range is set.
	ownLogins       bool     // ownLogins is true once a layer has logins = "workspace".
	problems        Problems
	findBundle      func(Subscription) (*Bundle, error)
	bundleDigest    hash.Hash // bundleDigest is separate from any Document's digest, so that a new bundle does not revoke trust in a file.
}

type label struct {
	layer     Layer
	typ, name string
}

// A fileLoader adds one file to the policy that its loader builds.
type fileLoader struct {
	*loader
	hclfile.File
	doc    Document
	digest hash.Hash
	// preset is the prefix for labels in a text that is not a local file: a preset's name, or "bundle:NAME".
	preset string

	bundle      *Subscription // bundle is the bundle that the text comes from, or nil.
	member      string        // member is the text's path in that bundle.
	expiresWith *Subscription // The text's grants end when this bundle's do.
}

func (l *loader) loadFile(file File) Document {
	f := &fileLoader{loader: l, doc: Document{File: file, Contents: map[string]string{}}, digest: sha256.New()}
	text, err := f.read(file.Path, maxPolicySize)
	if err != nil {
		l.problems = append(l.problems, Problem{Position: f.at(0), Message: err.Error()})
		return f.doc
	}
	f.readText(text)
	f.doc.Digest = fmt.Sprintf("%x", f.digest.Sum(nil))
	return f.doc
}

func (f *fileLoader) readText(text string) { f.readParsed(f.Parse(text), text) }

// readParsed adds the top level of text to the policy. top is nil after a syntax error.
func (f *fileLoader) readParsed(top *hclfile.Block, text string) {
	if top != nil {
		f.readTop(top)
	}
	slices.SortStableFunc(f.Mistakes, func(a, b hclfile.Mistake) int { return a.Line - b.Line })
	for _, m := range f.Mistakes {
		f.report(f.at(m.Line), m.Message, text)
	}
}

func (l *loader) report(at Position, message, text string) {
	problem := Problem{Position: at, Message: message}
	if len(l.problems) < maxProblems {
		problem.Source = quoteLine(text, at.Line)
	}
	l.problems = append(l.problems, problem)
}

func (f *fileLoader) read(path string, limit int64) (string, error) {
	raw, err := f.readBytes(path, limit)
	if err != nil {
		return "", err
	}
	return textfile.Decode(raw)
}

// readNamed reads a text file that the policy names, such as a hosts_file, and reports any failure at item.
// The file becomes one of the document's lists, so that trust covers it and the sandbox can't change it.
func (f *fileLoader) readNamed(item hclfile.Item, limit int64) (path, text string, ok bool) {
	if path, ok = f.resolve(item, f.dir()); !ok {
		return "", "", false
	}
	f.doc.Lists = append(f.doc.Lists, path)
	text, err := f.read(path, limit)
	if err != nil {
		f.Fail(item.Line, fmt.Sprintf("%s: %v", f.show(path), err))
	}
	return path, text, err == nil
}

// readBytes reads a file, and adds exactly the bytes that it returns to the digest.
func (f *fileLoader) readBytes(path string, limit int64) ([]byte, error) {
	text, given := f.contents[path]
	raw, err := []byte(text), error(nil)
	switch {
	case f.bundle != nil:
		raw, err = f.readBundled(path, limit)
	case !given:
		raw, err = textfile.Read(path, limit)
	case int64(len(raw)) > limit:
		err = fmt.Errorf("it would be larger than the limit of %d KiB", limit>>10)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("can't read it: %w", pathErr.Err)
	} else if err != nil {
		return nil, err
	}
	fmt.Fprintf(f.digest, "%d\n", len(raw))
	f.digest.Write(raw)
	if f.doc.Contents != nil {
		f.doc.Contents[path] = unsafe.String(unsafe.SliceData(raw), len(raw)) // Nothing changes raw after this.
	}
	return raw, nil
}

func (f *fileLoader) readTop(top *hclfile.Block) {
	v := top.Get("version")
	if n, whole := v.Whole(); v.Present() && (!whole || n != formatVersion) {
		v.Fail(fmt.Sprintf("this postern reads only version = %d; a later version needs a newer postern", formatVersion))
		return
	}
	before := f.policy.snapshot()
	// Bundles are read first, so that the file's own settings override theirs.
	f.readBundles(top)
	f.readMode(top.Get("mode"))
	f.readLogins(top.Get("logins"))
	for _, item := range top.Get("use").List() {
		f.uses = append(f.uses, use{name: item.Text, at: f.at(item.Line), within: f.bundle, expiresWith: f.expiresWith})
	}
	for _, kind := range []ruleKind{kindAllow, kindAsk, kindDeny, kindCredential} {
		for _, b := range top.Labelled(string(kind)) {
			f.claimLabel(b)
			f.policy.add(f.readRuleOrSSH(kind, b))
		}
	}
	for _, b := range top.Labelled(string(kindQuiet)) {
		f.claimLabel(b)
		f.policy.add(f.readQuiet(b))
	}
	for _, b := range top.Blocks("filesystem") {
		f.readFilesystem(b)
	}
	for _, b := range top.Blocks("environment") {
		f.readEnvironment(b)
	}
	for _, b := range top.Blocks("upstream") {
		f.readUpstream(b)
	}
	for _, b := range top.Blocks("dns") {
		f.readDNS(b)
	}
	for _, b := range top.Blocks("approver") {
		f.readApprover(b)
	}
	for _, b := range top.Blocks("audit") {
		f.readRetention(b)
		f.readRecording(b)
		f.readExport(b)
		b.Finish()
	}
	f.readCommands(top)
	f.readResources(top)
	f.readDesktop(top)
	f.readContainers(top)
	if f.expiresWith != nil {
		f.endGrants(before)
	}
	if f.isPersonal(f.doc.Layer) {
		f.policy.dropGrantsSince(before)
	}
	f.readLimit(top)
	if f.bundle == nil {
		f.readGateway(top)
		f.readDatabase(top)
	} else {
		f.refuseUnbundled(top)
	}
	for _, b := range top.Labelled("test") {
		f.claimLabel(b)
		f.readTest(b)
	}
	top.Finish()
}

func (f *fileLoader) claimLabel(b *hclfile.Block) {
	if f.preset != "" {
		b.Label = f.preset + "/" + b.Label
	} else if origin.Bundle.Is(b.Label) {
		b.Fail(fmt.Sprintf("labels that start with %q are kept for bundles; give it another", origin.Bundle.Named("")))
	}
	key := label{f.doc.Layer, b.Type, b.Label}
	if earlier, taken := f.labels[key]; taken {
		b.Fail(fmt.Sprintf("%s %q is already at %s; give one of them another label", b.Type, b.Label, earlier))
		return
	}
	f.labels[key] = f.at(b.Line)
}

func (l *loader) loadFlag(text string) {
	r := newRule(kindAllow, text, Position{Layer: Flags, File: "--allow"})
	if err := l.addHost(r, text, r.position); err != nil {
		l.problems = append(l.problems, Problem{Position: r.position, Message: aboutEntry(text, err)})
	}
	r.written = []string{text}
	l.policy.add(r)
}

func (p *Policy) add(r *Rule) {
	switch r.kind {
	case kindDeny:
		p.denies = append(p.denies, r)
	case kindAsk:
		p.asks = append(p.asks, r)
	case kindQuiet:
		p.quiets = append(p.quiets, r)
	case kindAllow, kindCredential:
		p.grants = append(p.grants, r)
	}
}

// snapshot returns the policy as it is now. Loading only appends to its lists, so those can be shared.
func (p *Policy) snapshot() *Policy {
	s := *p
	s.environment.Set = maps.Clone(p.environment.Set)
	return &s
}

func (l *loader) warn(at Position, message string) {
	l.policy.warnings = append(l.policy.warnings, Problem{Position: at, Message: message})
}

// dir is where the relative paths of a file start.
func (f *fileLoader) dir() string {
	if f.preset != "" {
		return "/"
	}
	return filepath.Dir(f.doc.Path)
}

func (f *fileLoader) at(line int) Position {
	switch {
	case f.bundle != nil:
		return Position{Layer: f.doc.Layer, File: f.bundlePath(f.member), Line: line}
	case f.preset != "":
		return Position{Layer: f.doc.Layer, File: origin.Preset.Named(f.preset), Line: line}
	case f.doc.Path == "":
		return Position{Layer: f.doc.Layer, File: string(origin.Approvals), Line: line}
	}
	return Position{f.doc.Layer, f.doc.Path, f.show(f.doc.Path), line}
}

// show shortens a path for messages.
func (l *loader) show(path string) string {
	if rest, ok := fspath.Below(path, l.workspace); ok && l.workspace != l.home {
		return rest
	}
	return fspath.Abbreviate(path, l.home)
}

// resolve makes a path from a policy absolute.
func (f *fileLoader) resolve(item hclfile.Item, base string) (string, bool) {
	path := item.Text
	switch rest, tilde := strings.CutPrefix(path, "~"); {
	case strings.HasPrefix(path, "$"):
		f.Fail(item.Line, "a path has no variables; write ~ for the home directory")
	case tilde && rest != "" && rest[0] != '/':
		f.Fail(item.Line, "only ~/ is expanded; write this path out")
	case tilde && f.home == "":
		f.Fail(item.Line, "~ can't be expanded, as there is no home directory")
	case tilde:
		return filepath.Join(f.home, rest), true
	case filepath.IsAbs(path):
		return filepath.Clean(path), true
	case f.bundle != nil && base == f.dir():
		return f.resolveBundled(item)
	default:
		return filepath.Join(base, path), true
	}
	return "", false
}
