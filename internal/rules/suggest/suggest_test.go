package suggest

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/logs/summary"
	"github.com/postern/postern/internal/rules/preset"
	"github.com/postern/postern/policy"
)

// The tools' presets, as one mirror with a token for conda would make them.
var toolPresets = map[string]string{
	"npm":   "allow \"m\" {\nhosts = [\"mirror.example\"]\npaths = [\"/npm/**\"]\n}",
	"go":    "allow \"m\" {\nhosts = [\"mirror.example\"]\npaths = [\"/go/**\"]\n}",
	"conda": "credential \"c\" {\nhosts = [\"conda.example\"]\nsecret = env(\"T\")\n}",
}

func load(text string, use ...string) (*policy.Policy, error) {
	const path = "/nowhere/postern.hcl"
	return policy.Load(policy.Config{
		Files: []policy.File{{Layer: policy.Project, Path: path}}, Contents: map[string]string{path: text},
		Use: use, Home: "/nowhere", Workspace: "/nowhere/app",
		Preset: func(name string, _ []string) (string, error) {
			if text, ok := toolPresets[name]; ok || name == "apt" {
				return text, nil
			}
			return preset.Finder{}.Find(name, nil)
		},
	})
}

// A bench drafts onto the end of a policy.
type bench struct {
	*testing.T
	before  string
	drafter *Drafter
	joiner  *summary.Joiner
	seq     uint64

	text string
	pol  *policy.Policy
}

func newBench(t *testing.T, before string) *bench {
	s := Config{
		Load:   func(draft string) (*policy.Policy, error) { return load(before + draft) },
		Preset: func(name string) (*policy.Policy, error) { return load("", name) },
		Show:   func(path string) string { return path },
	}
	if before != "" {
		s.AppendsTo = "postern.hcl"
	}
	d, err := New(s)
	if err != nil {
		t.Fatal(err)
	}
	return &bench{T: t, before: before, drafter: d, joiner: &summary.Joiner{Each: d.Add}}
}

func event(request string) audit.Event {
	q, err := policy.ParseRequest(request)
	if err != nil {
		panic(err)
	}
	e := audit.Event{Kind: audit.Connect, Host: q.Target.Host.String(), Port: q.Target.Port, Decision: audit.Monitor, Reason: audit.NoRule}
	if q.Method != "" {
		e.Kind, e.Method, e.Path, e.Inspect = audit.HTTP, q.Method, q.Path, q.TLS
	}
	return e
}

func (b *bench) log(e audit.Event) uint64 {
	b.seq++
	e.Seq = b.seq
	b.joiner.Add(&e)
	return b.seq
}

// saw logs traffic that monitor mode let out, and that was answered.
func (b *bench) saw(requests ...string) *bench {
	for _, request := range requests {
		b.log(audit.Event{Kind: audit.Result, Of: b.log(event(request)), Received: 100})
	}
	return b
}

func (b *bench) sawEach(format string, n int) *bench {
	for i := range n {
		b.saw(fmt.Sprintf(format, i))
	}
	return b
}

func (b *bench) decided(request string, d audit.Decision, why audit.Reason, rule string, of uint64) uint64 {
	e := event(request)
	e.Decision, e.Reason, e.Rule, e.Of = d, why, rule, of
	return b.log(e)
}

func (b *bench) draft() *bench {
	b.Helper()
	b.joiner.Flush()
	draft, err := b.drafter.Draft("a run", []string{"claude"})
	if err != nil {
		b.Fatal(err)
	}
	b.text = draft.Text
	if b.pol, err = load(b.before + b.text); err != nil {
		b.Fatalf("%v\n%s", err, b.text)
	}
	return b
}

func (b *bench) gives(want policy.Verdict, requests ...string) *bench {
	b.Helper()
	for _, request := range requests {
		q, err := policy.ParseRequest(request)
		if got := b.pol.Explain(q).Verdict; err != nil || got != want {
			b.Errorf("%s gets %s (%v), want %s\n%.4000s", request, got, err, want, b.text)
		}
	}
	return b
}

func (b *bench) allows(requests ...string) *bench {
	b.Helper()
	return b.gives(policy.Allow, requests...)
}

func (b *bench) denies(requests ...string) *bench {
	b.Helper()
	return b.gives(policy.Deny, requests...)
}

func (b *bench) says(texts ...string) *bench {
	b.Helper()
	for _, text := range texts {
		if !strings.Contains(b.text, text) {
			b.Errorf("the draft lacks %q:\n%.4000s", text, b.text)
		}
	}
	return b
}

func (b *bench) uses(want ...string) *bench {
	b.Helper()
	if got := b.pol.Settings().Presets; !slices.Equal(got, want) {
		b.Errorf("the presets are %q, want %q\n%s", got, want, b.text)
	}
	return b
}

func TestPortsAreAsSeen(t *testing.T) {
	newBench(t, "").saw("a.example:443", "db.example:5432", "[2001:db8::1]:443", "pastebin.com", "me.github.io").draft().
		allows("a.example:443", "db.example:5432", "[2001:db8::1]:443").denies("a.example:80", "db.example:443", "b.a.example").
		says("anyone can receive data here (a paste", "anyone can have a name under github.io")
}

func TestAHostWildcardNeedsEvidence(t *testing.T) {
	newBench(t, "").sawEach("img%d.cdn.example.com", 5).draft().allows("img77.cdn.example.com").denies("www.cdn.example.com", "img1.cdn.example.com:80")
	newBench(t, "").sawEach("img%d.cdn.example.com", 4).draft().denies("img77.cdn.example.com")
	newBench(t, "").saw("a.example.com", "b.example.com", "c.example.com", "d.example.com", "e.example.com").draft().denies("f.example.com")
	newBench(t, "").sawEach("%d.example.com", 9).draft().allows("8.example.com").denies("www.example.com", "a.b.example.com")
	for _, shared := range []string{"com", "co.uk", "test", "github.io", "s3.amazonaws.com", "amazonaws.com", "slack.com", "google.com"} {
		newBench(t, "").sawEach("img%d."+shared, 9).draft().allows("img8." + shared).denies("img77." + shared)
	}

	unanswered := newBench(t, "")
	for i := range 9 {
		unanswered.log(event(fmt.Sprintf("img%d.example.com", i)))
	}
	unanswered.draft().allows("img8.example.com").denies("img77.example.com")

	refused := newBench(t, "").sawEach("img%d.example.com", 9)
	refused.decided("img50.example.com", audit.Deny, audit.ByRule, "deny.x", 0)
	refused.draft().allows("img8.example.com").denies("img50.example.com", "img77.example.com")
}

func TestPathsGeneraliseOnlyWithEvidence(t *testing.T) {
	newBench(t, "").sawEach("GET https://a.example/items/%d/tags", 4).sawEach("POST https://a.example/v%d/send", 9).
		sawEach("GET https://a.example/docs/page-%d", 8).saw("GET https://a.example/me").draft().
		allows("GET https://a.example/items/99/tags", "GET https://a.example/docs/other", "POST https://a.example/v8/send").
		denies("GET https://a.example/items/99", "GET https://a.example/you", "POST https://a.example/v9/send", "POST https://a.example/me")
}

func TestWhatWasRefusedStaysRefused(t *testing.T) {
	b := newBench(t, "").saw("ok.example", "later.example", "open.example").sawEach("GET https://api.example/items/%d", 9)
	b.decided("later.example", audit.Deny, audit.ByRule, "deny.x", 0)
	b.decided("GET https://api.example/items/77", audit.Deny, audit.ByRule, "deny.x", 0)
	b.decided("POST https://open.example/admin", audit.Deny, audit.ByRule, "deny.x", 0)
	b.decided("private.example", audit.Deny, audit.SpecialAddress, "", b.log(event("private.example")))
	b.decided("fronted.example", audit.Deny, audit.ServerName, "", b.log(event("fronted.example")))
	b.decided("no.example", audit.Deny, audit.Rejected, "", b.decided("no.example", audit.Ask, audit.NoRule, "", 0))
	b.decided("yes.example", audit.Allow, audit.Approved, "", b.decided("yes.example", audit.Ask, audit.NoRule, "", 0))
	b.decided("deploy.example", audit.Allow, audit.Approved, "", b.decided("deploy.example", audit.Ask, audit.ByRule, "ask.x", 0))
	b.decided("waiting.example", audit.Ask, audit.NoRule, "", 0)
	b.decided("blocked.example", audit.Deny, audit.NoRule, "", 0)
	b.log(audit.Event{Kind: audit.DNS, Host: "name.example", Decision: audit.Monitor, Reason: audit.NoRule})
	b.log(audit.Event{Kind: audit.Connect, Door: audit.ExposeDoor, Host: "localhost", Port: 3000, Decision: audit.Allow})
	left := []string{
		"later.example", "private.example", "fronted.example", "no.example", "deploy.example", "waiting.example", "blocked.example", "name.example",
	}
	b.draft().allows("ok.example", "yes.example", "GET https://api.example/items/8", "GET https://open.example/").
		denies(left...).says(left...).
		denies("GET https://api.example/items/77", "GET https://api.example/items/78", "POST https://open.example/admin", "localhost:3000")
}

func TestPresetsAreChosenByWhatTheyAllow(t *testing.T) {
	newBench(t, "").saw("github.com", "GET https://pypi.org/simple/a/").draft().uses("github", "pypi").
		denies("POST https://github.com/a/b/git-receive-pack").says("The log has no requests for github.com:443", "codeload.github.com")
	newBench(t, "").saw("PUT https://crates.io/api/v1/crates/new").draft().uses().allows("PUT https://crates.io/api/v1/crates/new")
	newBench(t, "").saw("GET https://mirror.example/npm/a").draft().uses("npm")
	newBench(t, "").saw("mirror.example").draft().uses().allows("mirror.example").says("go or npm")
	newBench(t, "").saw("conda.example", "api.anthropic.com").draft().uses().says("postern presets conda", "anthropic-api")

	pushed := newBench(t, "")
	pushed.log(audit.Event{Kind: audit.Result, Of: pushed.log(event("github.com")), Sent: 1 << 20, Received: 5000})
	pushed.draft().uses().allows("POST https://github.com/a/b/git-receive-pack")

	refused := newBench(t, "").saw("github.com")
	refused.decided("raw.githubusercontent.com", audit.Deny, audit.ByRule, "deny.x", 0)
	refused.draft().uses().allows("github.com").denies("raw.githubusercontent.com")
}

func TestTrafficThatARuleAllowed(t *testing.T) {
	fill := func(b *bench) *bench {
		for request, e := range map[string]audit.Event{
			"POST https://api.anthropic.com/v1/messages": {Reason: audit.ByRule, Rule: "allow.anthropic-api/models", Source: "preset:anthropic-api:5"},
			"GET https://keyed.example/a":                {Reason: audit.ByRule, Rule: "credential.k", Credential: "k"},
			"GET https://files.example/a":                {Reason: audit.ByRule, Rule: "allow.files"},
			"GET https://bucket.example/a":               {Reason: audit.Redirect, Rule: "allow.files"},
		} {
			logged := event(request)
			logged.Decision, logged.Reason, logged.Rule, logged.Source, logged.Credential = audit.Allow, e.Reason, e.Rule, e.Source, e.Credential
			b.log(logged)
		}
		return b.draft()
	}
	fill(newBench(t, "")).uses("anthropic-api").allows("GET https://files.example/a").
		denies("GET https://keyed.example/a", "GET https://bucket.example/a").says("follow_redirects = true", "(credential.k)", "The preset claude-code has")

	// This one has a use, a label that the draft would take, and no last line end.
	const before = "use = [\"pypi\"]\nallow \"github.com\" { hosts = [\"files.example\"] } # mine"
	fill(newBench(t, before).saw("github.com")).uses("pypi").
		allows("github.com", "POST https://api.anthropic.com/v1/messages").says(`allow "github.com 2"`, "add to use: github", "files.example:443 (allow.github.com)")
}

func TestAFloodTakesBoundedMemory(t *testing.T) {
	b := newBench(t, "")
	for i := range 100_000 {
		b.saw(fmt.Sprintf("GET https://api.example/items/%d", i), fmt.Sprintf("h.n%d.example", i))
		b.decided(fmt.Sprintf("n%d.example", i), audit.Deny, audit.NoRule, "", 0)
		b.log(event(fmt.Sprintf("POST https://api.example/a%s", strings.Map(func(r rune) rune { return r - '0' + 'a' }, fmt.Sprint(i)))))
	}
	var m runtime.MemStats
	runtime.GC()
	if runtime.ReadMemStats(&m); m.HeapAlloc > 16<<20 {
		t.Errorf("it holds %d MiB", m.HeapAlloc>>20)
	}
	b.saw("GET https://api.example/late").draft().allows("GET https://api.example/items/123456", "GET https://api.example/late", "h.n1.example").
		denies("h.n99999.example", "POST https://api.example/other").says("too much to list")
}

// TestADraftLoadsAndCoversWhatItClaims also wants it to be the same each time, and to let out nothing else.
func TestADraftLoadsAndCoversWhatItClaims(t *testing.T) {
	plain := []string{"a", "b", "c", "d", "e", "f", "g", "h", "1", "22", "333", "4444", "v1.2.3.tgz", "@s%2fp", "%41", "%2A", "$x", "!y", "it's"}
	odd := []string{"*", "**", "..", "%2e%2e", "", ";x", "%3B", `\`, "%", "%2F", `"`, "${x}", "%{x}", "\x1b[2J", "\nallow \"x\" { hosts = [\"*\"] }", "\u202e", "\xff", "é", "?"}
	hosts := []string{"a.example", "b.example", "github.com", "pypi.org", "203.0.113.7", "n1.c.example", "n2.c.example", "n3.c.example", "n4.c.example", "n5.c.example"}
	for seed := range uint64(60) {
		rng := rand.New(rand.NewPCG(seed, 0))
		pick := func(items ...string) string { return items[rng.IntN(len(items))] }
		var events, passed, refused []audit.Event
		for range rng.IntN(400) {
			e := audit.Event{Kind: audit.Connect, Host: pick(hosts...), Port: 443, Decision: audit.Monitor, Reason: audit.NoRule}
			usual := true
			if !strings.HasPrefix(e.Host, "n") && rng.IntN(100) > 0 {
				e.Kind, e.Inspect, e.Method = audit.HTTP, true, pick("GET", "GET", "HEAD", "POST")
				for range 1 + rng.IntN(3) {
					if rng.IntN(12) == 0 {
						e.Path, usual = e.Path+"/"+pick(odd...), false
					} else {
						e.Path += "/" + pick(plain...)
					}
				}
			}
			switch rng.IntN(60) {
			case 0:
				e.Host, usual = pick(odd...)+pick("", ".example"), false
			case 1:
				e.Kind, e.Method, usual = audit.HTTP, pick("get", "GTE", "CONNECT", pick(odd...)), false
			case 2:
				if seed%2 == 0 && (e.Kind == audit.HTTP || strings.HasPrefix(e.Host, "n")) && usual {
					e.Decision, e.Reason, e.Rule = audit.Deny, audit.ByRule, "deny."+pick(odd...)
					refused, usual = append(refused, e), false
				}
			}
			if events = append(events, e); usual || e.Decision == audit.Monitor && isMethod(e.Method) && isLiteral(e.Path) && slices.Contains(hosts, e.Host) {
				passed = append(passed, e)
			}
		}
		draft := func() *bench {
			b := newBench(t, "")
			for _, e := range events {
				b.log(audit.Event{Kind: audit.Result, Of: b.log(e), Received: 1})
			}
			return b.draft()
		}
		b := draft()
		verdict := func(e audit.Event) policy.Verdict {
			host, _ := policy.ParseHost(e.Host)
			return b.pol.Explain(policy.Request{Target: policy.Target{Host: host, Port: e.Port}, TLS: true, Method: e.Method, Path: e.Path}).Verdict
		}
		for _, e := range passed {
			// A deny rule matches broadly, so it can take in more than the very request.
			shadowed := slices.ContainsFunc(refused, func(r audit.Event) bool { return r.Host == e.Host && r.Method == e.Method }) &&
				(strings.Contains(b.text, "\ndeny ") || slices.ContainsFunc(refused, func(r audit.Event) bool { return r.Path == e.Path }))
			if verdict(e) != policy.Allow && !shadowed {
				t.Fatalf("seed %d: %s %s%q is not covered:\n%s", seed, e.Method, e.Host, e.Path, b.text)
			}
		}
		for _, e := range refused {
			if verdict(e) != policy.Deny {
				t.Fatalf("seed %d: %s %s%q is let out:\n%s", seed, e.Method, e.Host, e.Path, b.text)
			}
		}
		b.denies("unseen.example", "x.a.example", "a.example:22", "other.c.example")
		if strings.ContainsFunc(b.text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
			t.Fatalf("seed %d: a terminal would act on %q", seed, b.text)
		}
		if again := draft().text; again != b.text {
			t.Fatalf("seed %d: two drafts differ:\n%s\n%s", seed, b.text, again)
		}
	}
}

func TestAStarInAPathIsNoWildcard(t *testing.T) {
	newBench(t, "").saw("GET https://a.example/**", "GET https://a.example/x/*", "GET https://a.example/%2A", "GET https://a.example/ok").draft().
		allows("GET https://a.example/ok").denies("GET https://a.example/other", "GET https://a.example/x/y").says("without a wildcard")
}
