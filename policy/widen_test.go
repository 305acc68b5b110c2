package policy_test

import (
	"io/fs"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

func TestWhoMayWidenACredential(t *testing.T) {
	const (
		scope    = `hosts = ["api.test"]; paths = ["/v1/**"];`
		fromEnv  = `credential "api" {;` + scope + `secret = env("KEY");};`
		fromFile = `credential "api" {;` + scope + `secret = file("/keys/api");};`
		more     = `allow "more" {; hosts = ["api.test", "other.test"]; credentials = ["api", "env/api", "file/api", "bundle:corp/api"];};`
		bundle   = `bundle "corp" {; url = "https://corp.test/b"; public_keys = ["` + signerKey + `"];};`
		get      = "GET https://api.test/v2"
	)
	for _, c := range []struct {
		admin, user, project, bundled, request string
		want                                   bool
	}{
		{user: fromFile + more, request: get, want: true},
		{user: fromFile + more, request: "GET https://other.test/v2"},
		{user: fromFile + more, request: "GET http://api.test/v2"},
		{user: fromFile + more, request: "TRACE https://api.test/v2"},
		{user: strings.Replace(fromEnv, scope, scope+`expires = "2020-01-01T00:00:00Z";`, 1) + more, request: get},
		{user: more, project: fromEnv, request: get, want: true},
		{user: fromEnv, project: more, request: get},
		{user: `use = ["env"]`, project: `use = ["env"];` + more, request: get},
		{project: `use = ["env"];` + more, request: get, want: true},
		{project: `use = ["file"];` + more, request: get},
		{admin: fromEnv, user: more, request: get},
		{admin: fromEnv + more, request: get, want: true},
		{admin: `use = ["env"]`, user: more, request: get, want: true},
		{admin: "limit { user_rules = false };" + `use = ["env"]; allow "all" { hosts = ["api.test"] }`, user: more, request: get},
		{user: bundle + fromEnv, bundled: more, request: get},
		{admin: bundle, user: fromEnv, bundled: more, request: get},
		{user: bundle, bundled: fromEnv + more, request: get, want: true},
	} {
		lines := strings.NewReplacer(";", "\n").Replace
		p, err := policy.Load(policy.Config{
			Files:    []policy.File{{Layer: policy.Admin, Path: "/admin"}, {Layer: policy.User, Path: "/user"}, {Layer: policy.Project, Path: "/project"}},
			Contents: map[string]string{"/admin": lines(c.admin), "/user": lines(c.user), "/project": lines(c.project)},
			Preset: func(name string, _ []string) (string, error) {
				return lines(map[string]string{"env": fromEnv, "file": fromFile}[name]), nil
			},
			Bundle: func(policy.Subscription) (*policy.Bundle, error) {
				return &policy.Bundle{Serial: 1, Key: signerKey, Read: func(path string) ([]byte, error) {
					if strings.Contains(path, "/") {
						return nil, fs.ErrNotExist
					}
					return []byte(lines(c.bundled)), nil
				}}, nil
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		if d := p.Explain(request(t, c.request)); d.Verdict != policy.Allow || (d.Credentials != nil) != c.want {
			t.Errorf("%+v: got %s with %v", c, d.Verdict, d.Credentials)
		}
	}
}
