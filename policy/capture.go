package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/policy/internal/hclfile"
	"github.com/postern/postern/policy/internal/urlpath"
)

// Capture is a credential's capture block. The program in the sandbox logs in as usual, and the broker keeps
// the real tokens and gives it placeholders. The URLs have no query.
type Capture struct {
	TokenURL  string
	RevokeURL string   // RevokeURL may be empty.
	PollURL   string   // PollURL answers a GET with the tokens once the user has logged in. It may be empty.
	KeyURLs   []string // KeyURLs are endpoints that exchange a token for an API key.
	Fields    []string // Fields name the fields of a reply that hold a key, besides OAuth's three tokens.
	Claims    []string // Claims name the extra JWT claims that a placeholder keeps.

	// Audience identifies the hosts that receive the tokens. A stored log-in is used only by a credential
	// with the same Audience.
	Audience string
	// Preset names the built-in preset that the block is in, if one log-in may serve every workspace that uses
	// it. It is empty for any other block, and if the policy keeps the workspace to its own log-in.
	Preset string

	authorize []Request
	callbacks []portRange
	endpoints []endpoint
}

type endpoint struct {
	url       string
	request   Request
	spellings []urlpath.Pattern
}

// Endpoint returns the URL of the block to which a server might route a request for path at t, or
// "". exact is true if the path is spelled exactly as in the policy.
func (c *Capture) Endpoint(t Target, path string) (url string, exact bool) {
	for _, e := range c.endpoints {
		if e.request.Target.Host != t.Host {
			continue
		} else if e.request.Target == t && e.request.Path == path {
			return e.url, true
		}
		read := urlpath.Read(path)
		if slices.ContainsFunc(e.spellings, func(p urlpath.Pattern) bool { return p.Match(read) }) {
			url = e.url
		}
	}
	return url, false
}

// TakesCallbacks reports whether the block has authorize_urls, so that a browser sign-in can redirect back
// into the sandbox.
func (c *Capture) TakesCallbacks() bool { return c.authorize != nil }

// AllowsCallback reports whether a sign-in that starts at page may redirect to this port on the host's
// loopback.
func (c *Capture) AllowsCallback(page Request, port uint16) bool {
	return slices.ContainsFunc(c.authorize, func(q Request) bool {
		return q.Target == page.Target && q.TLS == page.TLS && q.Path == page.Path
	}) && slices.ContainsFunc(c.callbacks, func(r portRange) bool { return r.has(port) })
}

func (f *fileLoader) readCapture(c *Credential, b *hclfile.Block) {
	k := new(Capture)
	// A preset says shared = false if postern can't write its agent's log-in file in another workspace.
	shared := b.Get("shared")
	if (shared.Bool() || !shared.Present()) && f.bundle == nil && !f.ownLogins && !f.isWidenedByProject(c) {
		k.Preset = f.preset
	}
	token := b.Get("token_url")
	k.TokenURL = f.readCaptured(c.Rule, k, "POST", token.Item())
	k.RevokeURL = f.readCaptured(c.Rule, k, "POST", b.Get("revoke_url").Item())
	k.PollURL = f.readCaptured(c.Rule, k, "GET", b.Get("poll_url").Item())
	for _, item := range b.Get("key_urls").List() {
		k.KeyURLs = append(k.KeyURLs, f.readCaptured(c.Rule, k, "POST", item))
	}
	k.Fields, k.Claims = texts(b.Get("fields").List()), texts(b.Get("claims").List())
	c.sends = "the tokens of a log-in made inside at " + k.TokenURL
	f.readCallbacks(c.Rule, k, b)
	switch {
	case !b.Finish():
	case !token.Present():
		b.Fail(`capture needs the endpoint whose replies it keeps, as in token_url = "https://auth.example.com/token"`)
	case c.Env != "" || c.Files != nil || c.Shape != "":
		b.Fail("a log-in gives the client its placeholders; remove env, files and placeholder")
	case c.Place != InHeader:
		b.Fail("a captured token goes in the header where the client puts its placeholder; remove " + string(c.Place))
	}
	c.Capture, k.Audience = k, audience(c.Rule)
}

// readLogins reads the logins key. It is a restriction, which no other layer can undo.
func (f *fileLoader) readLogins(v hclfile.Value) {
	if v.Choice("shared", "workspace") != "workspace" {
		return
	}
	f.ownLogins = true
	// A bundle's preset may be read after a built-in one.
	for _, r := range f.policy.limits.credentials {
		if k := r.credential.Capture; k != nil {
			k.Preset = ""
		}
	}
}

// isWidenedByProject reports whether a project's or a bundle's rule sends c to more paths than its preset does. That
// rule holds, but only for a log-in that is made in this workspace.
func (f *fileLoader) isWidenedByProject(c *Credential) bool {
	return slices.ContainsFunc(f.policy.grants, func(r *Rule) bool {
		return (r.position.Layer == Project || r.bundle != "") && r.Widens(c.Name) && r.mayWiden(c)
	})
}

// sharesLogin reports whether c may send a log-in that was made in another workspace.
func (c *Credential) sharesLogin() bool { return c.Capture != nil && c.Capture.Preset != "" }

// audience returns the rule's hosts and exceptions as they are written, in a fixed order.
// It is stored with a log-in, so its form must not change.
func audience(r *Rule) string {
	text := strings.Join(slices.Sorted(slices.Values(r.writtenHosts())), " ")
	if r.writtenExcept != nil {
		text += " except " + strings.Join(slices.Sorted(slices.Values(r.writtenExcept)), " ")
	}
	return text
}

func (f *fileLoader) readLoginURL(item hclfile.Item) (Request, bool) {
	q, err := ParseRequest("POST " + item.Text)
	if err != nil || q.Method == "" || !strings.Contains(item.Text, "://") || strings.ContainsAny(item.Text, "?#@*") {
		f.Fail(item.Line, `give one URL with no query, as in "https://auth.example.com/token"`)
		return q, false
	}
	return q, true
}

// readCaptured adds an endpoint, which the credential's own rule must cover:
// only then is its host inspected, and every request there shown to the broker.
func (f *fileLoader) readCaptured(r *Rule, k *Capture, method string, item hclfile.Item) string {
	if item.Text == "" {
		return ""
	}
	q, ok := f.readLoginURL(item)
	if !ok {
		return ""
	}
	e := endpoint{url: item.Text, request: q}
	// Some servers ignore a file extension, or any path below a route.
	for _, text := range []string{q.Path, q.Path + ".*", strings.TrimSuffix(q.Path, "/") + "/**"} {
		p, err := urlpath.Compile(text, urlpath.Options{Broad: true})
		if err != nil {
			f.Fail(item.Line, err.Error())
			return ""
		}
		e.spellings = append(e.spellings, p)
	}
	has := func(other *Capture) bool {
		_, exact := other.Endpoint(q.Target, q.Path)
		return exact
	}
	switch rival := first(f.policy.grants, func(r *Rule) bool {
		return r.credential != nil && r.credential.Capture != nil && has(r.credential.Capture)
	}); {
	case !r.names(q.Target) || q.Target.Port == 443 && !r.names(Target{q.Target.Host, 80}):
		host := strings.TrimSuffix(q.Target.String(), ":443")
		f.Fail(item.Line, fmt.Sprintf("%s must see every request to this host; add %q to its hosts", r.id, host))
	case !r.matchesMethod(method) || !r.matchesPath(func() urlpath.Path { return urlpath.Read(q.Path) }):
		f.Fail(item.Line, fmt.Sprintf("%s does not cover %s %s; add that to its methods and paths", r.id, method, q.Path))
	case has(k):
		f.Fail(item.Line, "this URL is in the block twice; keep one")
	case rival != nil:
		f.Fail(item.Line, fmt.Sprintf("%s at %s captures this endpoint too; keep one", rival.id, rival.position))
	}
	k.endpoints = append(k.endpoints, e)
	return item.Text
}

// firstCallbackPort keeps sign-in callbacks off the ports of system services.
const firstCallbackPort = 1024

func (f *fileLoader) readCallbacks(r *Rule, k *Capture, b *hclfile.Block) {
	pages, ports := b.Get("authorize_urls").List(), b.Get("callback_ports").List()
	for _, item := range pages {
		if q, ok := f.readLoginURL(item); ok {
			k.authorize = append(k.authorize, q)
		}
	}
	for _, item := range ports {
		allowed := parsePortRange(item.Text)
		if allowed.low < firstCallbackPort {
			f.Fail(item.Line, `give a port from 1024 up, or a range of them, as in "1455" or "32768-60999"`)
		}
		k.callbacks = append(k.callbacks, allowed)
	}
	if (pages == nil) != (ports == nil) {
		b.Fail("authorize_urls and callback_ports go together; give both or neither")
	}
	r.describe("for a sign-in at", pages)
	r.describe("listens on one of the host's ports", ports)
}
