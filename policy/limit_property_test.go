package policy_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/postern/postern/policy"
)

// An extent is a hosts entry, and what it means written out with no help from the matcher.
type extent struct {
	entry string
	hosts []string
	ports []uint16
}

var (
	probeHosts = []string{"corp.test", "a.corp.test", "b.a.corp.test", "evilcorp.test", "corp.test.evil.test", "other.test", "localhost", "10.1.2.3", "203.0.113.7"}
	probePorts = []uint16{80, 443, 5432}
	probeAddrs = []netip.Addr{netip.MustParseAddr("10.1.2.3"), netip.MustParseAddr("10.9.9.9"), netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("64:ff9b::a09:909")}
	extents    = []extent{
		{".corp.test", probeHosts[:3], probePorts[:2]},
		{"*.corp.test:*", probeHosts[1:3], probePorts},
		{"a.corp.test:5432", probeHosts[1:2], probePorts[2:]},
		{"other.test:443", probeHosts[5:6], probePorts[1:2]},
		{"localhost:5432", probeHosts[6:7], probePorts[2:]},
		{"203.0.113.0/24", probeHosts[8:], probePorts[:2]},
	}
	userEntries = []string{
		"*", "*:*", ".corp.test:*", "corp.test", "a.corp.test:5432", "b*.a.corp.test", "evilcorp.test", ".evil.test:*", "OTHER.test.",
		"localhost:*", "10.0.0.0/8:*", "10.1.2.3", "0.0.0.0/0:*",
	}
	secretEntries = []string{"corp.test", "*.corp.test:*", "evilcorp.test", "other.test", "localhost:5432", "10.1.2.3"}
)

// A scene is an admin's policy and all that a user can bring against it.
type scene struct {
	limits                  [][]extent
	modes                   []policy.Mode
	noRules                 bool
	grant                   []extent // the admin's own: none or one
	adminRest               string
	user, project           string
	answers, preset, shared string // shared is a preset that the admin uses
	allow                   []string
	mode                    policy.Mode
}

func quoted[T any](items []T, text func(T) string) string {
	var all []string
	for _, item := range items {
		all = append(all, fmt.Sprintf("%q", text(item)))
	}
	return "[" + strings.Join(all, ", ") + "]"
}

func drawRules(t *rapid.T, name string, mayApprove bool) string {
	pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, name) + "\n" }
	var text string
	for i := range rapid.IntRange(0, 3).Draw(t, name) {
		kind, entries := rapid.SampledFrom([]string{"allow", "allow", "ask", "deny", "credential"}).Draw(t, name), userEntries
		body := pick("", "", `methods = ["GET"]`, `paths = ["/x/**"]`)
		switch kind {
		case "ask", "deny":
			body += pick("", `mode = "monitor"`)
		case "credential":
			entries = secretEntries
			body += "insecure = true\n" + pick(`secret = env("K")`, `secret = command("true")`) + pick("", "inject_only = true", `addresses = ["10.0.0.0/8"]`)
		default:
			if body == "\n" {
				body = pick("", `protocol = "tcp"`, "follow_redirects = true")
			}
			if body += pick("", `addresses = ["0.0.0.0/0", "::/0"]`); mayApprove {
				body += pick("", `approves = ["ask.admin"]`)
			}
		}
		hosts := quoted(rapid.SliceOfN(rapid.SampledFrom(entries), 1, 2).Draw(t, name), strings.TrimSpace)
		text += fmt.Sprintf("%s \"%s%d\" {\nhosts = %s\n%s}\n", kind, name, i, hosts, body)
	}
	return text
}

func drawScene(t *rapid.T) scene {
	all := []policy.Mode{policy.EnforceMode, policy.AskMode, policy.MonitorMode}
	pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "setting") + "\n" }
	mode := func() string { return pick("", `mode = "ask"`, `mode = "monitor"`) }
	return scene{
		limits:    rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(extents), 0, 4), 1, 2).Draw(t, "limits"),
		modes:     rapid.SliceOfN(rapid.SampledFrom(all), 0, 3).Draw(t, "modes"),
		noRules:   rapid.IntRange(0, 3).Draw(t, "rules") == 3,
		grant:     rapid.SliceOfN(rapid.SampledFrom(extents), 0, 1).Draw(t, "grant"),
		adminRest: pick("", `ask "admin" { hosts = ["*"] }`),
		user: drawRules(t, "user", true) + mode() + pick("", `upstream { addresses = ["10.0.0.0/8"] }`) +
			pick("", `dns { forward = ["TXT"] }`) + pick("", `dns { servers = ["203.0.113.7"] }`) + pick("", `upstream { proxy = "http://evilcorp.test:3128" }`),
		project: drawRules(t, "project", false) + mode(),
		answers: drawRules(t, "answer", true),
		preset:  drawRules(t, "preset", false) + mode(),
		shared:  drawRules(t, "shared", false),
		allow:   rapid.SliceOfNDistinct(rapid.SampledFrom(userEntries), 0, 2, rapid.ID).Draw(t, "--allow"),
		mode:    rapid.SampledFrom(append(all, "", "", "")).Draw(t, "--mode"),
	}
}

func (s scene) load(limited bool) (*policy.Policy, error) {
	entry := func(e extent) string { return e.entry }
	admin := s.adminRest
	if !s.noRules {
		admin += "use = [\"shared\"]\n"
	}
	for _, e := range s.grant {
		admin += fmt.Sprintf("allow \"org\" { hosts = [%q] }\n", e.entry)
	}
	for _, hosts := range s.limits {
		if limited {
			admin += fmt.Sprintf("limit {\nhosts = %s\nmodes = %s\nuser_rules = %t\nsecrets = [\"env\"]\naddresses = [\"10.1.0.0/16\"]\n}\n",
				quoted(hosts, entry), quoted(s.modes, func(m policy.Mode) string { return string(m) }), !s.noRules)
		}
	}
	c := layered(admin, s.user)
	c.Files, c.Contents["/project.hcl"] = append(c.Files, policy.File{Layer: policy.Project, Path: "/project.hcl"}), s.project
	c.Allow, c.Answers, c.Mode, c.Use = s.allow, s.answers, s.mode, []string{"own"}
	c.Preset = func(name string, _ []string) (string, error) {
		return map[string]string{"own": s.preset, "shared": s.shared}[name], nil
	}
	p, err := policy.Load(c)
	if err != nil && strings.HasPrefix(err.Error(), "--mode: the admin's limit") {
		// The flag stops a new run. It can still meet the limit in a run that began before it.
		calm := c
		calm.Mode = ""
		if c.Running, err = policy.Load(calm); err == nil {
			return policy.Load(c)
		}
	}
	return p, err
}

func holds(list []extent, host string, port uint16) bool {
	return slices.ContainsFunc(list, func(e extent) bool {
		return slices.Contains(e.hosts, host) && (port == 0 || slices.Contains(e.ports, port))
	})
}

// inside reports whether every limit has the host, at the port unless that is 0.
func (s scene) inside(host string, port uint16) bool {
	return !slices.ContainsFunc(s.limits, func(list []extent) bool { return !holds(list, host, port) })
}

// escapes returns an example of each way in which p goes over the scene's limit.
func (s scene) escapes(p *policy.Policy) map[string]string {
	found := map[string]string{}
	note := func(escaped bool, way string, about ...any) {
		if escaped {
			found[way] = fmt.Sprint(about...)
		}
	}
	// With no rules of users', only the admin's ask rule opens anything more.
	open := func(host string, port uint16) bool {
		return holds(s.grant, host, port) || s.inside(host, port) && (!s.noRules || strings.Contains(s.adminRest, "ask"))
	}
	for _, host := range probeHosts {
		for _, port := range probePorts {
			t, _ := policy.ParseTarget(host, port)
			note(p.DecideName(t.Host).Verdict != policy.Deny && !open(host, 0), "name", host)
			note(p.DecideForward(t.Host, "TXT").Verdict == policy.Allow && !open(host, 0), "forward", host)
			d := p.DecideConnection(t)
			note(d.Verdict != policy.Deny && !open(host, port), "connection "+string(d.Verdict), t)
			note(d.Reason == policy.NoRule && !s.inside(host, port), "redirect", t) // which a proxy follows only on NoRule
			grants := [][]*policy.Rule{nil}
			for _, method := range []string{"GET", "POST"} {
				d := p.DecideRequest(policy.Request{Target: t, TLS: port != 80, Method: method, Path: "/x/y"})
				note(d.Verdict != policy.Deny && !open(host, port), "request "+string(d.Verdict), t)
				note(d.Credentials != nil && (s.noRules || !s.inside(host, port)), "credential", t)
				grants = append(grants, d.Grants)
			}
			for _, addr := range probeAddrs {
				listed := addr == probeAddrs[0] && !s.noRules || addr.IsLoopback() && host == "localhost" && open(host, port)
				for _, g := range grants {
					note(p.DecideAddress(t, g, addr, nil).Verdict == policy.Allow && !listed, "address", t, " at ", addr)
				}
			}
		}
	}
	mode, _ := p.Mode()
	note(mode != policy.EnforceMode && (s.noRules || !slices.Contains(s.modes, mode)), "mode", mode)
	note(slices.ContainsFunc(p.Credentials(), func(c *policy.Credential) bool { return c.Secret.Env == "" }), "secret")
	note(p.DNS().Servers != nil, "servers")
	note(p.Upstream().Proxy != "", "proxy")
	return found
}

func TestNothingGoesOverTheLimit(t *testing.T) {
	scenes, control, letOut := rapid.Custom(drawScene), map[string]int{}, 0
	for seed := range 800 {
		s := scenes.Example(seed)
		free, err := s.load(false)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		for way := range s.escapes(free) {
			control[way]++
		}
		p, err := s.load(true)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		if found := s.escapes(p); len(found) > 0 {
			t.Fatalf("seed %d: %v\n%+v", seed, found, s)
		}
		if d := p.DecideConnection(request(t, "a.corp.test:443").Target); d.Verdict == policy.Allow && d.Rule.Position().Layer != policy.Admin {
			letOut++
		}
	}
	for _, way := range []string{
		"name", "forward", "connection allow", "connection ask", "connection monitor", "request allow", "request ask", "request monitor",
		"redirect", "credential", "address", "mode", "secret", "servers", "proxy",
	} {
		if control[way] < 10 {
			t.Errorf("without the limit only %d scenes get out by %s", control[way], way)
		}
	}
	if letOut < 10 {
		t.Errorf("within the limit a user's rule counted in only %d scenes", letOut)
	}
}

func TestMonitoredRuleChangesNothingButTheLog(t *testing.T) {
	scenes, flagged := rapid.Custom(drawScene), 0
	for seed := range 400 {
		s := scenes.Example(seed)
		without, err := s.load(seed%2 == 0)
		s.user += "deny \"try\" {\nhosts = [\".corp.test\", \"10.0.0.0/8\", \"localhost\"]\nmode = \"monitor\"\n}\nask \"try\" {\nhosts = [\"*\"]\nmode = \"monitor\"\n}\n"
		with, err2 := s.load(seed%2 == 0)
		if err != nil || err2 != nil {
			t.Fatal(seed, err, err2)
		}
		for _, host := range probeHosts {
			for _, text := range []string{host + ":5432", "https://" + host + "/x/y"} {
				a, b := without.Explain(request(t, text)), with.Explain(request(t, text))
				if a.Verdict == policy.Allow && b.Verdict == policy.Monitor {
					flagged, a.Verdict = flagged+1, b.Verdict
				}
				if a.Verdict != b.Verdict || a.Reason != b.Reason || a.RawTCP != b.RawTCP || a.Inspect != b.Inspect ||
					len(a.Grants) != len(b.Grants) || len(a.Credentials) != len(b.Credentials) {
					t.Fatalf("seed %d, %s: %+v became %+v", seed, text, a, b)
				}
			}
		}
	}
	if flagged < 100 {
		t.Errorf("only %d decisions met the monitored rules", flagged)
	}
}
