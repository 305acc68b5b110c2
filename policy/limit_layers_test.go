package policy_test

import (
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"aead.dev/minisign"

	"github.com/postern/postern/internal/format/gitignore"
	"github.com/postern/postern/policy"
)

// withOrg returns a subscription to a bundle of these files, and has c find it.
func withOrg(c *policy.Config, files map[string]string) string {
	c.Bundle = func(policy.Subscription) (*policy.Bundle, error) {
		return &policy.Bundle{Serial: 1, Read: func(path string) ([]byte, error) {
			if text, ok := files[path]; ok || path == "policy.hcl" {
				return []byte(text), nil
			}
			return nil, fs.ErrNotExist
		}}, nil
	}
	return fmt.Sprintf("bundle \"org\" {\nurl = \"file:///org\"\npublic_keys = [%q]\n}\n", minisign.PublicKey{})
}

func TestAFlagIsNotTakenForTheAdminsSetting(t *testing.T) {
	for limit, open := range map[string]bool{"": true, "limit { user_rules = false }": false} {
		c := layered("", "")
		c.Files, c.Mode = c.Files[:1], policy.MonitorMode
		c.Contents["/admin.hcl"] = withOrg(&c, map[string]string{"presets/wiki.hcl": ""}) + "use = [\"org/wiki\"]\n" + limit
		if _, err := policy.Load(c); (err == nil) != open || err != nil && !strings.Contains(err.Error(), "does not allow the mode") {
			t.Errorf("--mode monitor under %q: %v", limit, err)
		}
	}
}

func TestAUsersBundleCantSpeakForTheAdmin(t *testing.T) {
	for subscriber, want := range map[string]bool{"/admin.hcl": true, "/user.hcl": false} {
		c := layered("use = [\"org/wiki\"]\nlimit { hosts = [] }\n", "")
		c.Contents[subscriber] += withOrg(&c, map[string]string{"presets/wiki.hcl": `allow "out" { hosts = ["out.test"] }`})
		p, err := policy.Load(c)
		if got := err == nil && p.Explain(request(t, "out.test")).Verdict == policy.Allow; got != want {
			t.Errorf("subscribed in %s: allowed is %t (%v)", subscriber, got, err)
		}
	}
}

func TestACredentialCantSetTheAdminsVariable(t *testing.T) {
	const (
		set  = `environment { set = { GUARD = "on" } };`
		mine = `credential "c" {; hosts = ["a.test"]; secret = env("K"); env = "GUARD";}`
	)
	if under(t, set, mine).Credentials() == nil || under(t, "limit {};"+set+mine, "").Credentials() == nil {
		t.Error("it is left out with no limit, or as the admin's own")
	}
	if p := under(t, "limit {};"+set, mine); p.Credentials() != nil || len(p.Settings().Dropped) != 1 {
		t.Errorf("its placeholder replaces the admin's value: %v", p.Settings().Dropped)
	}
}

func TestOnlyAGrantForAllOpensAURL(t *testing.T) {
	const allow = `allow "org" { hosts = [".out.test"] };`
	for admin, want := range map[string]int{
		allow: 1,
		allow + `deny "d" {; hosts = ["a.out.test"]; mode = "monitor";}`:   1,
		allow + `deny "d" { hosts = ["a.out.test"] }`:                      0,
		allow + `deny "d" {; hosts = ["a.out.test"]; methods = ["POST"];}`: 0,
		allow + `ask "q" { hosts = ["a.out.test"] }`:                       0,
		`client "ci" {; peer { users = ["1000"] };` + allow + `}`:          0,
	} {
		if got := len(under(t, "limit { hosts = [] };"+admin, `audit {; export "e" { otlp = "https://a.out.test" };}`).Settings().Exports); got != want {
			t.Errorf("under %s: %d exports, want %d", admin, got, want)
		}
	}
}

func TestAUsersRangeCantHoldUpTheAdmin(t *testing.T) {
	const user = `dns { range = "100.100.0.0/16" }`
	c := layered("allow \"a\" { hosts = [\"100.100.0.9\"] }\ndeny \"d\" { hosts = [\"a.test\"] }", user)
	if _, err := policy.Load(c); err == nil {
		t.Error("a new run takes the overlap")
	}
	c.Running = under(t, "", user)
	if p, err := policy.Load(c); err != nil || p.Explain(request(t, "a.test")).Reason != policy.ByRule {
		t.Errorf("the new deny rule does not arrive: %v", err)
	}
}

func TestLimitHidesAPatternWhateverIsGranted(t *testing.T) {
	dir := t.TempDir()
	key, public := filepath.Join(dir, "a.pem"), filepath.Join(dir, "public.pem")
	for _, path := range []string{key, public} {
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	hide := fmt.Sprintf("{ hide = [%q, %q] }", dir+"/*.pem", "!"+public)
	for block, want := range map[string][]string{"filesystem ": nil, "limit ": {key}} {
		granted := under(t, block+hide, fmt.Sprintf("filesystem { read = [%q, %q] }", key, public)).Settings().Filesystem
		var hidden []string
		for _, patterns := range granted.Hide {
			hidden = append(hidden, gitignore.Find(patterns, "/w", "/home/someone", granted.Read)...)
		}
		if !slices.Equal(hidden, want) {
			t.Errorf("%shides %q, want %q", block, hidden, want)
		}
	}
}

func TestAddressesLapseInARun(t *testing.T) {
	c := layered("", `allow "a" { hosts = ["a.test"] }`)
	c.Contents["/admin.hcl"] = withOrg(&c, map[string]string{"policy.hcl": `upstream { addresses = ["10.0.0.0/8"] }`})
	find := c.Bundle
	for _, step := range []struct {
		expires time.Time
		want    policy.Verdict
	}{{time.Time{}, policy.Allow}, {time.Time{}, policy.Allow}, {time.Unix(1, 0), policy.Deny}} {
		c.Bundle = func(s policy.Subscription) (*policy.Bundle, error) {
			b, err := find(s)
			b.Expires = step.expires
			return b, err
		}
		p, err := policy.Load(c)
		if err != nil {
			t.Fatal(err)
		}
		if d := p.DecideAddress(request(t, "a.test:443").Target, nil, netip.MustParseAddr("10.0.0.1"), nil); d.Verdict != step.want {
			t.Errorf("with the expiry %v: %s", step.expires, d.Verdict)
		}
		c.Running = p
	}
}
