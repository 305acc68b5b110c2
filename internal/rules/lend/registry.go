package lend

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/format/imageregistry"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

const registryLabel = "registry "

// A registryLogin is a saved login that has been seen to give a password.
type registryLogin struct {
	user, setting string // setting is the line of the registry block that reads the password.
	where         string
}

// Registry lends the login that docker or podman has saved, for the images at or below a name. Of q it uses only what
// describes the host.
func Registry(ctx context.Context, q *ForgeRequest, name imageregistry.Name, push bool) (Grant, error) {
	if push && name.Path == "" {
		return Grant{}, fmt.Errorf("--push needs a namespace or repository, as in %s/acme/app, or the sandbox could upload to a stranger's", name)
	}
	if above := imageregistry.RepositoryOf("/v2/" + name.Path + "/"); above != "" {
		return Grant{}, fmt.Errorf("%s can't be lent alone, because its paths also belong to %s; lend that instead",
			name, imageregistry.Name{Registry: name.Registry, Path: above})
	}
	if err := q.checkOverlap(name); err != nil {
		return Grant{}, err
	}
	login, err := q.findRegistryLogin(ctx, name)
	if err != nil {
		return Grant{}, err
	}
	realm, service, err := q.askForChallenge(ctx, name)
	if err != nil {
		return Grant{}, err
	}
	settings, verb := []string{key("user", draft.Quote(login.user)), login.setting}, "pull"
	for _, setting := range [][2]string{{"token_url", realm}, {"service", service}} {
		if setting[1] != "" {
			settings = append(settings, key(setting[0], draft.Quote(setting[1])))
		}
	}
	methods, below := []string{"GET", "HEAD"}, strings.TrimSuffix("/v2/"+name.Path, "/")+"/**"
	if push {
		methods, verb = append(methods, "POST", "PUT", "PATCH"), "pull, push and overwrite"
	}
	server := []string{key("hosts", draft.QuoteList([]string{"https://" + name.Host()}))}
	hostName, _, _ := strings.Cut(name.Host(), ":")
	if addresses := q.privateAddresses(ctx, hostName); addresses != nil {
		server = append(server, key("addresses", draft.QuoteList(addresses)))
	}
	label := registryLabel + name.String()
	rules := block("credential "+draft.Quote(label), append(slices.Clone(server),
		key("methods", draft.QuoteList(methods)), key("paths", draft.QuoteList([]string{"/v2/", below})),
		key("follow_redirects", "true"), block("registry", settings...))...)
	if push {
		// A client cancels an upload that it turns out not to need.
		rules += "\n\n" + block("allow "+draft.Quote(label+" uploads"), append(server, key("methods", `["DELETE"]`),
			key("paths", draft.QuoteList([]string{below + "/blobs/uploads/*", below + "/blobs/upload/*"})), key("credentials", draft.QuoteList([]string{label})))...)
	}
	summary := []string{
		fmt.Sprintf("The sandbox can %s the images at and below %s, as %s.", verb, name, login.user),
		fmt.Sprintf("The login comes from %s. Neither it nor any token enters the sandbox.", login.where),
	}
	if realm != "" {
		summary = append(summary, "postern sends the login to "+realm+", as the registry asks.")
	}
	return Grant{Summary: printable(summary), HCL: rules}, nil
}

// checkOverlap refuses a name whose requests would match two credentials.
func (q *ForgeRequest) checkOverlap(name imageregistry.Name) error {
	for _, c := range q.Policy.Credentials() {
		text, isLent := strings.CutPrefix(c.Name, registryLabel)
		if other, err := imageregistry.ParseName(text); isLent && err == nil && other != name && (other.Contains(name) || name.Contains(other)) {
			return fmt.Errorf("%s overlaps %s, which is lent already\n  to take that back first: postern lend registry %[2]s --remove", name, other)
		}
	}
	return nil
}

// loginFiles returns the files of podman and docker, in the order in which podman reads them.
func (q *ForgeRequest) loginFiles() []string {
	docker := q.variable("DOCKER_CONFIG")
	if docker == "" {
		docker = filepath.Join(q.Home, ".docker")
	}
	return slices.DeleteFunc([]string{
		q.variable("REGISTRY_AUTH_FILE"), filepath.Join(q.variable("XDG_RUNTIME_DIR"), "containers/auth.json"),
		q.configFile("", "containers", "auth.json"), filepath.Join(docker, "config.json"),
	}, func(path string) bool { return !filepath.IsAbs(path) })
}

func (q *ForgeRequest) findRegistryLogin(ctx context.Context, name imageregistry.Name) (registryLogin, error) {
	notes := ""
	for _, path := range q.loginFiles() {
		shown := fspath.Abbreviate(path, q.Home)
		raw, err := textfile.Read(path, secret.MaxSize)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if q.Planted(path) {
			notes += fmt.Sprintf("\n  %s is not used, because a sandbox can write to it", shown)
			continue
		}
		var saved []imageregistry.SavedLogin
		if err == nil {
			saved, err = imageregistry.SavedLogins(raw, name)
		}
		if err != nil {
			return registryLogin{}, fmt.Errorf("can't read the logins in %s: %w", shown, err)
		}
		for _, s := range saved {
			login, err := q.tryRegistryLogin(ctx, path, s)
			if err == nil {
				return login, nil
			} else if note := "\n  " + textfile.Printable(err.Error()); !strings.Contains(notes, note) {
				notes += note
			}
		}
	}
	return registryLogin{}, fmt.Errorf("neither docker nor podman has a login for %s%s\n  to log in: docker login %s, or podman login %[3]s", name, notes, name.Registry)
}

func (q *ForgeRequest) tryRegistryLogin(ctx context.Context, path string, s imageregistry.SavedLogin) (registryLogin, error) {
	if s.Helper == "" {
		shown := fspath.Abbreviate(path, q.Home)
		_, err := q.Source(&policy.SecretSource{File: path, Key: s.Key}, true).Get(ctx)
		return registryLogin{s.User, key("password", "file("+draft.Quote(shown)+", "+draft.Quote(s.Key)+")"), shown}, err
	}
	if _, found := environ.LookPath(q.Environ, s.Helper); !found || strings.Contains(s.Helper, "/") {
		return registryLogin{}, fmt.Errorf("%s is not installed outside the workspace", s.Helper)
	}
	// A helper reads the server's name from its standard input.
	command := []string{"sh", "-c", "echo " + explain.ShellQuote(s.Server) + " | " + explain.ShellQuote(s.Helper) + " get"}
	reply, err := q.Source(&policy.SecretSource{Command: command, Dir: q.Home}, true).Get(ctx)
	user, _, ok := imageregistry.ParseHelperReply(reply.Reveal())
	if err != nil || !ok {
		return registryLogin{}, fmt.Errorf("%s gave none", s.Helper)
	}
	return registryLogin{user, key("credential_helper", "command("+draft.QuoteList(command)+")"), s.Helper}, nil
}

// askForChallenge learns where the registry's tokens come from. That goes in the rules, so that the user and the
// admin's limit see where the password is sent. The realm is empty for a registry that takes Basic authentication.
func (q *ForgeRequest) askForChallenge(ctx context.Context, name imageregistry.Name) (realm, service string, _ error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+name.Host()+"/v2/", nil)
	if err != nil {
		return "", "", err
	}
	resp, err := q.Client.Do(r)
	if err != nil {
		return "", "", fmt.Errorf("can't ask %s how to log in: %w", name.Registry, err)
	}
	resp.Body.Close()
	switch realm, service = imageregistry.ParseChallenge(resp.Header.Values("Www-Authenticate")); {
	case resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusUnauthorized:
		return "", "", fmt.Errorf("%s answers with status %d; is it a registry of images?", r.URL, resp.StatusCode)
	case realm != "" && !strings.HasPrefix(realm, "https://"):
		return "", "", fmt.Errorf("%s asks for the password at %q, and postern sends it only over HTTPS", name.Registry, realm)
	}
	return realm, service, nil
}
