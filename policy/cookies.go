package policy

import (
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/policy/internal/hclfile"
)

// Cookies is a credential's cookies block. The user signs in with a browser, and the broker keeps the
// cookies.
type Cookies struct {
	// LoginURL is the page at which a sign-in begins. It is empty if the block
	// has none and every host is a pattern.
	LoginURL string
	// Pass names the cookies that the client may have.
	Pass []string
	// Audience identifies the hosts that receive the cookies, as in Capture.
	Audience string
}

// Reaches reports whether a browser would send a cookie of host to one of the credential's hosts. subdomains
// is true if the cookie also applies to the names below host.
func (c *Credential) Reaches(host Host, subdomains bool) bool {
	return c.Rule.namesSomePort(host) || subdomains && host.name != "" &&
		slices.ContainsFunc(c.Rule.hosts.entries, func(e entry) bool {
			return strings.HasSuffix("."+e.name, "."+host.name) && (e.form != formExact || e.name != host.name)
		})
}

func (f *fileLoader) readCookies(c *Credential, b *hclfile.Block) {
	k := &Cookies{LoginURL: frontPage(c.Rule), Audience: audience(c.Rule)}
	c.Cookies, c.sends = k, "the cookies of a sign-in"
	if page := b.Get("login_url"); page.Present() {
		k.LoginURL = page.Text()
		u, err := url.Parse(k.LoginURL)
		if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || u.User != nil {
			page.Fail(`give the page's whole address, with no user or password, as in "https://dash.example.com/login"`)
		}
		c.sends += " at " + k.LoginURL
	}
	pass := b.Get("pass").List()
	for _, item := range pass {
		if strings.ContainsFunc(item.Text, func(r rune) bool { return r <= ' ' || strings.ContainsRune("=;,*\x7f", r) }) {
			f.Fail(item.Line, `give one cookie's exact name in each item, as in pass = ["csrftoken"]`)
		}
		k.Pass = append(k.Pass, item.Text)
	}
	c.Rule.describe("the sandbox gets the cookies", pass)
	switch {
	case !b.Finish():
	case c.Env != "" || c.Files != nil || c.Shape != "":
		b.Fail("cookies need no placeholder; remove env, files and placeholder")
	case c.Place != InHeader || c.Header != "Authorization" || c.Format != "Bearer "+SecretMark:
		b.Fail("cookies go in the Cookie header, as they are; remove header, format, basic, query and path_format")
	}
}

// frontPage returns the root URL of the rule's first host that is not a pattern, or "".
func frontPage(r *Rule) string {
	for _, text := range r.written {
		if t, err := ParseTarget(text, 443); err == nil && !strings.HasPrefix(text, ".") {
			if t.Port == 80 {
				return "http://" + strings.TrimSuffix(t.String(), ":80") + "/"
			}
			return "https://" + strings.TrimSuffix(t.String(), ":443") + "/"
		}
	}
	return ""
}
