package policy

import (
	"fmt"
	"net/textproto"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/internal/format/placeholder"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/policy/internal/hclfile"
)

// readCredential reads a credential's own keys. The caller runs finish if the block has no unknown key.
func (f *fileLoader) readCredential(r *Rule, b *hclfile.Block) (finish func()) {
	c := &Credential{Name: b.Label, Rule: r, Foreign: RefuseForeign}
	r.credential, f.policy.limits.credentials = c, append(f.policy.limits.credentials, r)
	f.readPlace(c, b)
	f.readPlaceholder(c, b)

	var origins []string
	if secret := f.readOptionalSource(c, b.Get("secret")); secret != nil {
		c.Secret = *secret
		c.sends, origins = "the secret "+c.Secret.String(), []string{"secret"}
	}
	for _, kind := range []struct {
		block string
		read  func(*Credential, *hclfile.Block)
	}{
		{"oauth", f.readOAuth},
		{"github_app", f.readGitHubApp},
		{"aws", f.readAWS},
		{"google", f.readGoogle},
		{"azure", f.readAzure},
		{"capture", f.readCapture},
		{"cookies", f.readCookies},
		{"registry", f.readRegistry},
		{"exec_plugin", f.readExecPlugin},
	} {
		for _, inner := range b.Blocks(kind.block) {
			kind.read(c, inner)
			origins = append(origins, kind.block)
		}
	}
	if f.readTLS(c, b); origins == nil && b.Get("certificate").Present() {
		origins = []string{certificateKind}
	}
	c.kind = strings.Join(origins, "") // finish reports a credential with more than one kind.
	if c.injectOnly = b.Get("inject_only").Bool(); c.injectOnly {
		r.summary += "; only where another rule allows"
	}
	c.KeyHeaders = append(c.KeyHeaders, c.Header, "Authorization")
	for _, item := range b.Get("foreign_headers").List() {
		c.KeyHeaders = append(c.KeyHeaders, f.headerName(item))
	}
	slices.Sort(c.KeyHeaders)
	c.KeyHeaders = slices.Compact(c.KeyHeaders)
	if c.Query != "" {
		c.KeyParams = []string{c.Query}
	}
	for _, item := range b.Get("foreign_query").List() {
		c.KeyParams = append(c.KeyParams, f.paramName(item))
	}
	if s := b.Get("foreign").Choice(string(RefuseForeign), string(PassForeign), string(ReplaceForeign)); s != "" {
		c.Foreign = Foreign(s)
	}
	if c.insecure = b.Get("insecure").Bool(); c.insecure {
		r.summary += "; also over plain HTTP"
	}
	f.readDatabaseLogin(c, b)
	optional := b.Get("optional")
	if c.optional = optional.Bool(); c.optional && c.Secret.Env == "" && origins != nil {
		optional.Fail("only a credential with an env() secret can be optional")
	}
	return func() {
		switch {
		case origins == nil:
			b.Fail(r.id + ` has no secret; add one such as secret = env("API_KEY")`)
		case len(origins) > 1:
			b.Fail(fmt.Sprintf("%s has both %s and %s; keep one", r.id, origins[0], origins[1]))
		case c.injectOnly && (r.addresses != nil || r.redirects):
			b.Fail(r.id + " allows nothing with inject_only; put addresses and follow_redirects in the rule that does")
		}
	}
}

// readOptionalSource is readOptionalSecret for a credential. It adds the source to c.Sources, which keeps it
// out of the sandbox.
func (f *fileLoader) readOptionalSource(c *Credential, v hclfile.Value) *SecretSource {
	source := f.readOptionalSecret(v)
	c.Sources = append(c.Sources, present(source)...)
	return source
}

// readPlace reads where in a request the secret goes.
func (f *fileLoader) readPlace(c *Credential, b *hclfile.Block) {
	c.Place, c.Header, c.Format = InHeader, "Authorization", SecretMark
	template := func(v hclfile.Value, valid func(before, after string) bool, hint string) {
		c.Format = v.Text()
		before, after, _ := strings.Cut(c.Format, SecretMark)
		if c.Format != "" && (strings.Count(c.Format, SecretMark) != 1 || !httpguts.ValidHeaderFieldValue(c.Format) || !valid(before, after)) {
			v.Fail(hint)
		}
	}
	chosen := false
	for _, place := range []Place{InHeader, InBasic, InQuery, InPath} {
		v := b.Get(string(place))
		if !v.Present() {
			continue
		} else if chosen {
			v.Fail(fmt.Sprintf("a secret goes in one place; keep %s or %s", c.Place, place))
		}
		switch c.Place, chosen = place, true; place {
		case InHeader:
			if c.Header = f.headerName(v.Item()); v.Text() != c.Header {
				c.HeaderAsWritten = v.Text()
			}
		case InBasic:
			template(v, func(before, after string) bool { return strings.Contains(before+after, ":") },
				`basic is a user and password with {secret} in it once, as in "me:{secret}" or "{secret}:"`)
		case InQuery:
			c.Query = f.paramName(v.Item())
		case InPath:
			template(v, func(before, after string) bool {
				return strings.HasPrefix(before, "/") && !strings.HasPrefix(before, "//") && (after == "" || after[0] == '/') &&
					!strings.ContainsAny(before+after, "?#* ")
			}, `path_format is how the path begins, with {secret} at the end of a segment, as in "/bot{secret}/"`)
		}
	}
	if c.Place == InHeader && c.Header == "Authorization" {
		c.Format = "Bearer " + SecretMark
	}
	if format := b.Get("format"); format.Present() && (c.Place == InHeader || c.Place == InQuery) {
		template(format, func(string, string) bool { return true }, `format is one line with {secret} in it once, as in "token {secret}"`)
	} else if format.Present() {
		format.Fail(fmt.Sprintf("%s is a format itself; remove this one", c.Place))
	}
}

// readPlaceholder reads what the sandbox gets in the secret's place.
func (f *fileLoader) readPlaceholder(c *Credential, b *hclfile.Block) {
	env := b.Get("env")
	if c.Env = env.Text(); c.Env != "" {
		f.checkSettable(hclfile.Item{Text: c.Env, Line: env.Line})
	}
	v := b.Get("placeholder")
	if c.Shape = v.Text(); c.Shape != "" {
		if _, err := placeholder.Parse(c.Shape); err != nil {
			v.Fail(err.Error())
		}
	}
	for _, pair := range b.Get("files").Pairs() {
		path, ok := f.resolve(hclfile.Item{Text: pair.Key, Line: pair.Line}, "/")
		switch {
		case !ok:
		case !strings.HasPrefix(pair.Key, "~/") || strings.HasSuffix(pair.Key, "/") || !fspath.Within(filepath.Dir(path), f.home) || fspath.Within(path, f.workspace):
			f.Fail(pair.Line, `files are in the private home and outside the workspace, as in "~/.netrc"`)
		case !strings.Contains(pair.Text, PlaceholderMark) || strings.Contains(pair.Text, SecretMark):
			f.Fail(pair.Line, "a file gets {placeholder}, and never the secret")
		case c.Files == nil:
			c.Files = map[string]string{path: pair.Text}
		default:
			c.Files[path] = pair.Text
		}
	}
}

func (f *fileLoader) paramName(item hclfile.Item) string {
	if strings.ContainsAny(item.Text, "?&=;# {") {
		f.Fail(item.Line, "give only the parameter's name")
	}
	return item.Text
}

func (f *fileLoader) headerName(item hclfile.Item) string {
	name := textproto.CanonicalMIMEHeaderKey(item.Text)
	framing := []string{
		"Host", "Connection", "Content-Length", "Transfer-Encoding", "Te", "Trailer", "Upgrade",
		"Keep-Alive", "Expect", "Proxy-Authorization", "Proxy-Connection",
	}
	if name != "" && !httpguts.ValidHeaderFieldName(name) {
		f.Fail(item.Line, "give only the header's name; its value goes in format")
	} else if slices.Contains(framing, name) {
		f.Fail(item.Line, name+" belongs to HTTP itself, and not to the request; name another header")
	}
	return name
}
