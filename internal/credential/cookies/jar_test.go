package cookies

import (
	"crypto/rand"
	"flag"
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/publicsuffix"
	"pgregory.net/rapid"

	"github.com/postern/postern/policy"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// visit reads "URL", "METHOD URL" or either with " NAME:VALUE" after it for each header.
func visit(t testing.TB, text string) Request {
	t.Helper()
	r := &http.Request{Method: http.MethodGet, Header: http.Header{}}
	words := strings.Fields(text)
	if !strings.Contains(words[0], "/") {
		r.Method, words = words[0], words[1:]
	}
	var err error
	if r.URL, err = url.Parse(words[0]); err != nil {
		t.Fatal(err)
	}
	for _, header := range words[1:] {
		name, value, _ := strings.Cut(header, ":")
		r.Header.Set(name, value)
	}
	return NewRequest(r, epoch)
}

func parsed(v Request, lines ...string) (set []Cookie) {
	for _, line := range lines {
		if c, ok := v.Parse(line); ok {
			set = append(set, c)
		}
	}
	return set
}

func header(j *Jar, v Request) string {
	var pairs []string
	for _, c := range j.For(v) {
		pairs = append(pairs, c.Pair())
	}
	return strings.Join(pairs, "; ")
}

func credential(t testing.TB, dir, hosts string) *policy.Credential {
	t.Helper()
	path := filepath.Join(dir, "policy.hcl")
	if err := os.WriteFile(path, []byte("credential \"dash\" {\n"+hosts+"\ncookies {}\n}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	p, err := policy.Load(policy.Config{Files: []policy.File{{Layer: policy.User, Path: path}}})
	if err != nil {
		t.Fatal(err)
	}
	return p.Credentials()[0]
}

func TestABrowsersRules(t *testing.T) {
	const here, cross = "https://www.site.com/", " Sec-Fetch-Site:cross-site"
	const sites = "s=1; SameSite=strict|l=1; SameSite=Lax|u=1|n=1; SameSite=None; Secure"
	for _, c := range [][4]string{
		{here, "a=1", "https://www.site.com:8443/x", "a=1"},
		{here, "a=1", "https://sub.www.site.com/", ""},
		{here, "a=1; Domain=.SITE.com", "https://api.site.com/", "a=1"},
		{here, "a=1; Domain=site.com", "https://evilsite.com/", ""},
		{here, "a=1; Domain=com", here, ""},
		{here, "a=1; Domain=api.site.com", "https://api.site.com/", ""},
		{"https://me.github.io/", "a=1; Domain=github.io", "https://me.github.io/", ""},
		{"https://203.0.113.7/", "a=1; Domain=203.0.113.7|b=1; Domain=113.7", "https://203.0.113.7/", "a=1"},
		{here + "app/page", "a=1|b=1; Path=x", here + "app", "a=1; b=1"},
		{here + "app/page", "a=1", here + "apple", ""},
		{here, "a=1; Path=/app/", here + "app", ""},
		{here, "a=1; Path=/app", here + "App/", ""},
		{here, "a=1; Path=/app", here + "app/../other", ""},
		{here, "a=1; Path=/app", here + "app/%2e%2e/other", ""},
		{here, "a=1|b=1; Path=/x|c=1|a=2", here + "x", "b=1; a=2; c=1"},
		{here, "a=1; Secure|b=1", "http://www.site.com/", "b=1"},
		{"http://www.site.com/", "a=1; Secure", here, ""},
		{"http://localhost:3000/", "a=1; Secure", "http://localhost:3000/", "a=1"},
		{here, "a=1|a=; Max-Age=0|b=1|b=1; max-age=-5|c=1|c=x; Expires=Thu, 01-Jan-70 00:00:00 GMT", here, ""},
		{here, "a=1; Max-Age=9; Expires=Sun Nov  6 08:49:37 1994|b=1; Max-Age=99999999999999999999|c=1; Max-Age=soon", here, "a=1; b=1; c=1"},
		{here, "a=1; Expires=Sun Nov  6 08:49:37 1994|b=1; Expires=31 Feb 1999 00:00:00|c=1; Expires=1 Jan 69 0:0:0", here, "b=1; c=1"},
		{here, "__Host-a=1; Secure; Path=/|__Host-b=1; Path=/|__host-c=1; Secure; Path=/; Domain=site.com|__Host-d=1; Secure; Path=/x", here + "x", "__Host-a=1"},
		{here, "__Secure-a=1; Secure|__SECURE-b=1", here, "__Secure-a=1"},
		{here, ` a[0] = {"b": "c,é"} |empty=|=nameless|bare|c=` + "\x01", here, `a[0]={"b": "c,é"}; empty=`},
		{here, "a=" + strings.Repeat("x", maxSize), here, ""},
		{here, "a=1; SameSite=None", here, ""},
		{here, sites, here + " Sec-Fetch-Site:same-site", "s=1; l=1; u=1; n=1"},
		{here, sites, here + cross + " Sec-Fetch-Dest:document", "l=1; u=1; n=1"},
		{here, sites, here + cross + " Sec-Fetch-Dest:iframe", "n=1"},
		{here, sites, "POST " + here + cross + " Sec-Fetch-Dest:document", "n=1"},
		{here, sites, here + " Origin:https://evil.com", "n=1"},
		{here, sites, here + " Origin:https://app.site.com", "s=1; l=1; u=1; n=1"},
	} {
		j := new(Jar).With(parsed(visit(t, c[0]), strings.Split(c[1], "|")...), epoch)
		if got := header(j, visit(t, c[2])); got != c[3] {
			t.Errorf("after %.100q from %s, %s gets %.100q, want %q", c[1], c[0], c[2], got, c[3])
		}
	}
}

func TestCookiesExpire(t *testing.T) {
	v := visit(t, "https://site.com/")
	j := new(Jar).With(parsed(v, "minute=1; Max-Age=60", "ever=1; Expires=Fri, 31 Dec 9999 23:59:59 GMT", "session=1"), epoch)
	for after, want := range map[time.Duration]string{
		59 * time.Second: "minute=1; ever=1; session=1", time.Minute: "ever=1; session=1", maxLife: "session=1",
	} {
		if got := header(j, v.At(epoch.Add(after))); got != want {
			t.Errorf("after %v, got %q", after, got)
		}
	}
	for age, writes := range map[int]bool{59: true, 60: false, 65: false, 67: true} {
		if next := j.With(parsed(v, fmt.Sprint("minute=1; Max-Age=", age)), epoch); (next != j) != writes {
			t.Errorf("with an age of %d, a write is %t", age, !writes)
		}
	}
}

func TestAReplyChangesOnlyWhatItsRequestCouldKnow(t *testing.T) {
	const here = "https://site.com/"
	j := new(Jar).With(parsed(visit(t, here), "id=1; Path=/app; Secure", "lang=en; SameSite=None; Secure", "theme=x"), epoch)
	for _, c := range []struct {
		visit, line string
		want        bool
	}{
		{here + "app", "id=2; Path=/app", true},
		{here + "refresh", "id=2; Path=/app", true},
		{here + "%61pp", "id=2; Path=/app", false},
		{here + "/APP/", "id=2; Path=/app", false},
		{here + "x/../app", "ID=2; Path=/app/deeper", false},
		{here + "app Sec-Fetch-Site:cross-site", "id=; Path=/app; Max-Age=0", false},
		{here + "app Sec-Fetch-Site:cross-site", "lang=de; Path=/", true},
		{"http://site.com/", "id=2; Path=/", false},
		{"https://cdn.site.com/", "id=2; Domain=site.com; Path=/app", false},
		{"https://cdn.site.com/", "id=2", true},
	} {
		v := visit(t, c.visit)
		if got := len(j.Accepted(v, parsed(v, c.line))) == 1; got != c.want {
			t.Errorf("%q from %s is accepted: %t", c.line, c.visit, got)
		}
	}
}

func TestAFloodLeavesTheSignIn(t *testing.T) {
	j := &Jar{Cookies: parsed(visit(t, "https://h0.site.com/"), "id=1")}
	for host := range 7 {
		v := visit(t, fmt.Sprintf("https://h%d.site.com/", host))
		var lines []string
		for i := range 200 {
			lines = append(lines, fmt.Sprintf("c%d=1", i))
		}
		if j = j.With(parsed(v, append(lines, "id=2")...), epoch); len(j.For(v)) != maxPerDomain {
			t.Errorf("a host has %d cookies", len(j.For(v)))
		}
	}
	if got := header(j, visit(t, "https://h0.site.com/")); len(j.Cookies) != maxCookies || !strings.HasPrefix(got, "id=2") {
		t.Errorf("%d cookies are left, and %.20q", len(j.Cookies), got)
	}
}

func TestShadows(t *testing.T) {
	v := visit(t, "https://site.com/")
	j := new(Jar).With(parsed(v, "my_id=1; Path=/app"), epoch)
	for pair, want := range map[string]bool{
		"my_id=2": true, "MY_ID=2": true, "my.id=2": true, "my id=2": true, "%6dy_id=2": true, "my_id[0]=2": true,
		"a=1,my_id=2": true, "a=1 my_id=2": true, "my_id": true, "my_id2=2": false, "a=my_id": false,
	} {
		if j.Shadows(v, pair) != want {
			t.Errorf("%q shadows: %t", pair, !want)
		}
	}
}

func TestSecrets(t *testing.T) {
	for _, value := range []string{
		"en", "a8Zq91x", "disabled", "1767225600000", "America/Los_Angeles", "Europe%2FParis", "ada.lovelace@corp.example",
		"https://dash.corp.example/reports/v2", "sidebarOpen", "1920x", `{"theme":"dark"}`, "2030-01-01",
	} {
		if got := (Cookie{Value: value}).Secrets(); got != nil {
			t.Errorf("%q is taken for a secret", value)
		}
	}
	if got := (Cookie{Value: "ada.lovelace@corp.example", HTTPOnly: true}).Secrets(); got != nil {
		t.Errorf("got %q", got)
	}
	for _, c := range []Cookie{
		{Value: rand.Text()},
		{Value: "a8Zq91xK"},
		{Value: "0b9f3c52-7e41-4d6a-9c1e-5a2f8d7b6e30"},
		{Value: "abcdefghijklmnopq"},
		{Value: "1234567890123456"},
		{Value: "correct-horse-battery", HTTPOnly: true},
	} {
		if got := c.Secrets(); !slices.Equal(got, []string{c.Value}) {
			t.Errorf("%q gives %q", c.Value, got)
		}
	}
	if got := (Cookie{Value: `"s%3A7f3a9c.b2d4"`}).Secrets(); !slices.Equal(got, []string{"s%3A7f3a9c.b2d4", "s:7f3a9c.b2d4"}) {
		t.Errorf("got %q", got)
	}
}

func TestFillKeepsWhatTheHostsWouldGet(t *testing.T) {
	c := credential(t, t.TempDir(), `hosts = ["dash.corp.com", "*.apps.corp.com", "localhost:3000"]`+"\n"+`except = ["hr.apps.corp.com"]`)
	var all []Cookie
	for _, domain := range []string{
		"dash.corp.com", ".dash.corp.com", ".corp.com", "a.apps.corp.com", ".apps.corp.com", ".localhost",
		"corp.com", "sso.corp.com", ".sso.corp.com", "apps.corp.com", "hr.apps.corp.com", "x.dash.corp.com", ".orp.com", ".com", "bad host",
	} {
		name, subdomains := strings.CutPrefix(domain, ".")
		all = append(all, Cookie{Name: domain, Domain: name, Subdomains: subdomains, Path: "/"})
	}
	j, skipped, err := Fill(c, append(all, Cookie{Name: "old", Domain: "dash.corp.com", Path: "/", Expires: epoch}), epoch)
	if err != nil || !slices.EqualFunc(j.Cookies, all[:6], func(a, b Cookie) bool { return a.Name == b.Name }) ||
		!slices.Equal(skipped, []string{"a cookie of com: its domain is a public suffix"}) {
		t.Errorf("got %+v, %q, %v", j, skipped, err)
	}
}

// Go's jar knows RFC 6265 without its later additions, and has one place for a host's cookie and its domain's.
func TestJarAgreesWithGos(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(rt, "") }
		address := func() *url.URL {
			return &url.URL{Scheme: "https", Host: pick("a.co.uk", "w.a.co.uk", "x.w.a.co.uk", "wa.co.uk"), Path: pick("/", "/p", "/p/", "/p/q", "/pq", "/p/q/r")}
		}
		ours := new(Jar)
		theirs, _ := cookiejar.New(&cookiejar.Options{PublicSuffixList: publicsuffix.List})
		for i := range rapid.IntRange(1, 12).Draw(rt, "replies") {
			from, domain := address(), pick("", "", "; Domain=a.co.uk", "; Domain=.w.a.co.uk", "; Domain=co.uk")
			line := fmt.Sprint(pick("a", "b"), domain == "", "=", i, domain, pick("", "; Path=/", "; Path=/p", "; Path=/p/"), pick("", "; Secure"), pick("", "", "; Max-Age=0"))
			ours = ours.With(parsed(visit(t, from.String()), line), epoch)
			c, _ := http.ParseSetCookie(line)
			theirs.SetCookies(from, []*http.Cookie{c})
		}
		to := address()
		to.Scheme = pick("http", "https")
		var want []string
		for _, c := range theirs.Cookies(to) {
			want = append(want, c.String())
		}
		if got := header(ours, visit(t, to.String())); got != strings.Join(want, "; ") {
			rt.Fatalf("%s gets %q, want %q", to, got, want)
		}
	})
}

func FuzzJar(f *testing.F) {
	for _, seed := range []string{
		"a=1; Domain=.site.com; Path=/app; Secure; HttpOnly; SameSite=None\na=; Max-Age=0",
		"__Host-a=\xff; Secure; Path=/\nb=\"x y\"; Expires=Wed, 21 Oct 2099 07:28:00 GMT",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, lines string) {
		v := visit(t, "https://www.site.com/app/page")
		set := parsed(v, strings.Split(lines, "\n")...)
		for _, c := range set {
			if again, _ := v.Parse(c.Line()); again != c {
				t.Fatalf("%+v is read back as %+v", c, again)
			}
		}
		j := (&Jar{Version: version}).With(set, epoch)
		if got := header(j, v); !httpguts.ValidHeaderFieldValue(got) || strings.Count(got, ";") != max(0, len(j.For(v))-1) {
			t.Fatalf("the header is %q", got)
		}
		if got := header(j, visit(t, "https://www.other.com/app/page")); got != "" {
			t.Fatalf("another site gets %q", got)
		}
		data, _ := encode(j)
		if back, err := decode(data); err != nil || header(back, v) != header(j, v) {
			t.Fatalf("%+v is stored as %+v, %v", j, back, err)
		}
	})
}
