package policy

import (
	"slices"
	"strings"
	"testing"
)

// loadClients loads an admin's, a user's and a project's text, and answers.
func loadClients(running *Policy, admin, user, project, answers string) (*Policy, error) {
	return Load(Config{
		Files:    []File{{Admin, "/admin.hcl"}, {User, "/user.hcl"}, {Project, "/project.hcl"}},
		Contents: map[string]string{"/admin.hcl": admin, "/user.hcl": user, "/project.hcl": project},
		Answers:  answers, Running: running, Environ: []string{"A=a", "B=b"},
	})
}

func clientBlock(name string, lines ...string) string {
	return "client \"" + name + "\" {\n" + strings.Join(lines, "\n") + "\n}\n"
}

const somePeer = `peer { users = ["1"] }`

func verdictsAt(p *Policy, hosts ...string) string {
	var verdicts []string
	for _, host := range hosts {
		target, _ := ParseTarget(host, 443)
		verdicts = append(verdicts, string(p.DecideConnection(target).Verdict))
	}
	return strings.Join(verdicts, " ")
}

func TestClientsGetTheirOwnRulesAndTheTopLevels(t *testing.T) {
	p, err := loadClients(nil,
		`limit { hosts = [".test"] }`,
		clientBlock("a", `allow "kept" { hosts = ["kept.test"] }`)+clientBlock("gone", `allow "x" { hosts = ["a.test"] }`),
		`allow "all" { hosts = ["all.test"] }`+"\n"+
			clientBlock("a", somePeer, `allow "own" { hosts = ["a.test", "outside.example"] }`)+
			clientBlock("b", somePeer, `deny "own" { hosts = ["all.test"] }`),
		clientBlock("b", `allow "answer" { hosts = ["answer.test", "outside.example"] }`))
	if err != nil {
		t.Fatal(err)
	}
	for pol, want := range map[*Policy]string{
		p:                    "allow deny deny deny deny",
		p.client("a").Policy: "allow allow allow deny deny",
		p.client("b").Policy: "deny deny deny allow deny",
	} {
		if got := verdictsAt(pol, "all.test", "a.test", "kept.test", "answer.test", "outside.example"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if len(p.Clients()) != 2 || !slices.ContainsFunc(p.Check().Warnings, func(w Problem) bool { return strings.Contains(w.Message, `"gone"`) }) {
		t.Errorf("got %v and %v", p.Clients(), p.Check().Warnings)
	}
}

func TestAClientsKeyThatTheLimitForbidsStillKeepsOutAStrangers(t *testing.T) {
	keyed := clientBlock("a", somePeer, `credential "api" {`, `hosts = ["api.test"]`, `secret = env("A")`, "optional = true", "}")
	p, err := loadClients(nil, `limit { credentials = ["capture"] }`, "", keyed+clientBlock("b", somePeer), "")
	if err != nil {
		t.Fatal(err)
	}
	target, _ := ParseTarget("api.test", 443)
	if at := p.client("a").Policy.CredentialsAt(target); len(at) != 1 || !at[0].Keyless || verdictsAt(p.client("a").Policy, "api.test") != "deny" {
		t.Errorf("a has %v", at)
	}
	if at := append(p.CredentialsAt(target), p.client("b").Policy.CredentialsAt(target)...); at != nil {
		t.Errorf("the others have %v", at)
	}
}

func TestClientsCredentialsFollowAReload(t *testing.T) {
	keyed := func(name, variable string) string {
		return clientBlock(name, somePeer, `credential "api" {`, `hosts = ["api.test"]`, `secret = env("`+variable+`")`, "optional = true", "}")
	}
	before, err := loadClients(nil, "", "", keyed("a", "A")+keyed("b", "B"), "")
	if err != nil {
		t.Fatal(err)
	}
	after, err := loadClients(before, "", "", keyed("a", "A")+keyed("b", "A")+keyed("c", "B"), "")
	if err != nil {
		t.Fatal(err)
	}
	kept := after.client("a").Credentials()
	if len(kept) != 1 || kept[0].Name != "a/api" || !kept[0].Is(before.client("a").Credentials()[0]) || after.Credentials() != nil {
		t.Errorf("a has %v, and the top level %v", kept, after.Credentials())
	}
	if got := verdictsAt(after.client("b").Policy, "api.test") + verdictsAt(after.client("c").Policy, "api.test"); got != "denyallow" ||
		!slices.Equal(after.Settings().Postponed, []string{"credential.b/api, which is off until then"}) {
		t.Errorf("got %s and %q", got, after.Settings().Postponed)
	}
}

func TestClientMistakes(t *testing.T) {
	oidc := func(lines ...string) string { return clientBlock("a", "oidc {\n"+strings.Join(lines, "\n")+"\n}") }
	const issuer, audience, subjects = `issuer = "https://id.test"`, `audience = "postern"`, `subjects = ["x"]`
	const key = "hosts = [\"api.test\"]\nsecret = env(\"A\")\n}"
	for _, c := range []struct{ admin, project, answers, want string }{
		{admin: clientBlock("a", somePeer), project: clientBlock("a", somePeer), want: "can only add rules"},
		{admin: clientBlock("a"), project: clientBlock("a", somePeer), want: "is the admin's"},
		{admin: clientBlock("a", somePeer), project: clientBlock("a", `rate = "9/s"`), want: "limits go in the block"},
		{answers: clientBlock("a", somePeer), want: "can't say who it is"},
		{project: clientBlock("a"), want: "nothing says who"},
		{project: clientBlock("a/b", somePeer), want: "a client's name"},
		{project: clientBlock("a", somePeer, "connections = 0"), want: "whole number"},
		{project: clientBlock("a", "certificate {}"), want: "needs names"},
		{project: oidc(issuer, subjects), want: "audience"},
		{project: oidc(issuer, audience), want: "needs subjects or claims"},
		{project: oidc(issuer, audience, `subjects = ["x", "*"]`), want: "needs subjects or claims"},
		{project: oidc(`issuer = "http://id.test"`, audience, subjects), want: "must be an https"},
		{admin: `credential "a/api" {` + "\n" + key, project: clientBlock("a", somePeer, `credential "api" {`, key), want: "also the name"},
		{project: "upstream {\nproxy = \"http://gw.test\"\ntoken = env(\"A\")\n}", want: "speaks TLS"},
	} {
		if _, err := loadClients(nil, c.admin, "", c.project, c.answers); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
}
