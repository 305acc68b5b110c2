package policy

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/policy/internal/hclfile"
)

// maxRepositories is the most repositories that GitHub allows in one token.
const maxRepositories = 500

// GitHubApp is a credential's github_app block. The broker mints installation tokens from it.
type GitHubApp struct {
	AppID          string // AppID may also be the app's client id.
	PrivateKey     SecretSource
	InstallationID string   // If InstallationID is empty, it is looked up from the first repository.
	APIURL         string   // APIURL has no final slash.
	Repositories   []string // Each is OWNER/NAME, and all have the same owner.
	Permissions    map[string]string
}

func (f *fileLoader) readGitHubApp(c *Credential, b *hclfile.Block) {
	id, key, installation := b.Get("app_id"), b.Get("private_key"), b.Get("installation_id")
	app := &GitHubApp{AppID: id.Text(), InstallationID: installation.Text(), Permissions: map[string]string{}}
	c.GitHubApp, c.Shape = app, cmp.Or(c.Shape, "ghs_{alnum:36}")
	if !syntax.Alphanumeric(app.AppID, "._") {
		id.Fail("app_id is the App ID or the Client ID on the app's settings page")
	}
	if strings.Trim(app.InstallationID, "0123456789") != "" {
		installation.Fail("installation_id is a number; without it, the installation is found from the repositories")
	}
	if source := f.readOptionalSource(c, key); source != nil {
		app.PrivateKey = *source
	}
	app.APIURL = cmp.Or(readServiceURL(b.Get("api_url"), "https://github.corp.example/api/v3"), "https://api.github.com")
	app.Repositories = f.readRepositories(b.Get("repositories"))

	var granted []string
	for _, pair := range b.Get("permissions").Pairs() {
		if pair.Key == "" || !syntax.Alphanumeric(pair.Key, "_") || pair.Key != strings.ToLower(pair.Key) {
			f.Fail(pair.Line, "a permission is named as in GitHub's API, such as contents or pull_requests")
		} else if !slices.Contains([]string{"read", "write", "admin"}, pair.Text) {
			f.Fail(pair.Line, `a permission is "read", "write" or "admin"; leave out those that the token should not have`)
		}
		app.Permissions[pair.Key], granted = pair.Text, append(granted, pair.Key+":"+pair.Text)
	}
	c.sends = fmt.Sprintf("a token for %s with %s (got from %s as app %s, signing with %s)",
		strings.Join(app.Repositories, ", "), strings.Join(granted, ", "), app.APIURL, app.AppID, app.PrivateKey)

	// GitHub takes an empty list to mean all that the installation has.
	switch {
	case !b.Finish():
	case !id.Present() || !key.Present():
		b.Fail(`github_app needs both app_id = "12345" and private_key = file("PATH")`)
	case app.Repositories == nil:
		b.Fail(`github_app needs the repositories that its token is for, as in repositories = ["acme/app"]`)
	case granted == nil:
		b.Fail(`github_app needs the permissions that its token has, as in permissions = { contents = "read" }`)
	}
	refusePlace(c, b)
}

func (f *fileLoader) readRepositories(v hclfile.Value) []string {
	var all []string
	for _, item := range v.List() {
		owner, name, _ := strings.Cut(item.Text, "/")
		if owner == "" || strings.Trim(name, ".") == "" || strings.HasSuffix(name, ".git") || !syntax.Alphanumeric(owner, "-_") || !syntax.Alphanumeric(name, "-_.") {
			f.Fail(item.Line, `a repository is OWNER/NAME, as in "acme/app", with no pattern and no .git`)
		} else if all != nil && !strings.HasPrefix(strings.ToLower(all[0]), strings.ToLower(owner)+"/") {
			f.Fail(item.Line, "a token is for the repositories of one owner; give "+owner+" a credential of its own")
		}
		all = append(all, item.Text)
	}
	if len(all) > maxRepositories {
		v.Fail(fmt.Sprintf("a token is for at most %d repositories", maxRepositories))
	}
	return all
}

// readServiceURL reads an https URL to which postern itself sends signed requests.
func readServiceURL(v hclfile.Value, example string) string {
	text := strings.TrimRight(v.Text(), "/")
	if u, err := url.Parse(text); v.Present() && (err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(text, "?#")) {
		v.Fail(fmt.Sprintf("this takes an https URL with no user or query, such as %q", example))
	}
	return text
}

// refusePlace reports a header or format on a credential whose protocol fixes where the key goes.
func refusePlace(c *Credential, b *hclfile.Block) {
	if c.Place != InHeader || c.Header != "Authorization" || c.Format != "Bearer "+SecretMark {
		b.Fail(b.Type + " places its key itself; remove header, basic, query, path_format and format")
	}
}
