package policy_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/postern/postern/policy"
)

func TestMistakes(t *testing.T) {
	rule := func(kind, line string) string { return kind + " \"x\" {\nhosts = [\"a.test\"]\n" + line + "\n}" }
	credential := func(line string) string { return rule("credential", line+"\nsecret = env(\"K\")") }
	for _, c := range []struct {
		text string
		line int
		says string
	}{
		{"\nalow \"x\" {}", 2, `unknown block "alow"; did you mean "allow"?`},
		{rule("allow", `method = ["GET"]`), 3, `did you mean "methods"?`},
		{rule("allow", `zzzzzz = 1`), 3, "hosts, hosts_file, except, methods"},
		{rule("deny", `addresses = ["10.0.0.0/8"]`), 3, `unknown key "addresses" in deny`},
		{rule("allow", `methods = ["PSOT"]`), 3, `did you mean "POST"?`},
		{rule("allow", `methods = ["GET, POST"]`), 3, "its own entry"},
		{rule("allow", `methods = []`), 3, "can match nothing"},
		{rule("allow", `paths = []`), 3, "can match nothing"},
		{rule("allow", `paths = ["v1/**"]`), 3, `write "/v1/**"`},
		{rule("allow", `paths = ["/v1**"]`), 3, "whole segments"},
		{rule("allow", `paths = ["/a?b=1"]`), 3, "only the path is matched"},
		{rule("allow", `paths = ["/a/../b"]`), 3, "segments"},
		{rule("allow", `addresses = ["10.1.2.3/8"]`), 3, `"10.0.0.0/8" for the range`},
		{rule("allow", `inspect = "yes"`), 3, "true or false"},
		{rule("allow", "protocol = \"tcp\"\ninspect = true"), 3, "not inspected"},
		{rule("allow", `hosts = ["b.test"]`), 3, "already set"},
		{rule("allow", `hosts_file = "nowhere.txt"`), 3, "nowhere.txt: can't read it"},
		{rule("allow", `hosts_file = "."`), 3, "not a regular file"},
		{rule("allow", `except = ["*b.test"]`), 3, "registrable domain"},
		{rule("allow", "") + "\n" + rule("allow", ""), 5, "already at postern.hcl:1"},
		{`allow "x" {}`, 1, "names no host"},
		{`allow { hosts = ["a.test"] }`, 1, "needs one label"},
		{`allow "x" { hosts = [a.test] }`, 1, "double quotes"},
		{`allow "x" { hosts = ['a.test'] }`, 1, "double quotes"},
		{`allow "x" { hosts = ["a.test”] }`, 1, "curly quotes (”)"},
		{`allow "x" { hosts = ["“a.test”"] }`, 1, "curly quotes"},
		{`allow "x" { hosts = ["${HOST}"] }`, 1, "no variables"},
		{`allow "x" { hosts = ["10.0.*"] }`, 1, "CIDR"},
		{`allow "x" { hosts = ["ssh://a.test"] }`, 1, "write the port out"},
		{`allow "x" { hosts = [for x in ["a"] : x] }`, 1, "double quotes"},
		{"x = " + strings.Repeat("[", 100000), 1, "nested"},
		{"x = " + strings.Repeat("!", 100000), 1, "no expressions"},
		{strings.Repeat("b{\na=)\n", 100000), 2, "closes nothing"},
		{rule("allow", `except = ["x.a.tset"]`), 3, "excepts nothing"},
		{"version = 2\nfuture {}", 1, "newer postern"},
		{`filesystem = {}`, 1, "is a block, not a key"},
		{`filesystem { read = ["nowhere"] }`, 1, "nowhere: no such file"},
		{`filesystem { read = ["$HOME/x"] }`, 1, "write ~"},
		{`filesystem { hide = ["[a"] }`, 1, "can match nothing"},
		{`filesystem { hide = ["!a", "a*"] }`, 1, "exception to nothing"},
		{`filesystem { home = "privat" }`, 1, `did you mean "private"?`},
		{"environment { set = { A = \"1\",\nA = \"2\" } }", 2, "twice"},
		{`environment { set = { HOME = "/" } }`, 1, "postern sets HOME itself"},
		{`environment { pass = ["A, B"] }`, 1, "one in each entry"},
		{`test "t" { request = "a.test:1" }`, 1, "needs both"},
		{rule("credential", ""), 1, "has no secret"},
		{rule("credential", `secret = enf("K")`), 3, `did you mean "env"?`},
		{rule("credential", `secret = env("$K")`), 3, "without $"},
		{rule("credential", `secret = command("a | b")`), 3, "no shell"},
		{credential(`format = "Bearer"`), 3, "{secret}"},
		{credential(`header = "Host"`), 3, "belongs to HTTP"},
		{credential(`header = "X-Key: {secret}"`), 3, "only the header's name"},
		{strings.Replace(credential(""), "a.test", "*.github.io", 1), 2, "anyone can own"},
		{strings.Replace(credential(""), "a.test", "*", 1), 2, "anyone can own"},
		{strings.Replace(credential(""), "a.test", "203.0.113.0/24", 1), 2, "anyone can own"},

		{`approver { timeout = "soon" }`, 1, "length of time"},
		{`approver { timeout = "30" }`, 1, "length of time"},
		{`approver { command = [] }`, 1, "a program"},
		{`approver { command = "a | b" }`, 1, "no shell"},
		{`approver { url = "http://hooks.test/" }`, 1, "https://"},
		{`approver { url = "https://me:pw@hooks.test/" }`, 1, "no password"},
		{`approver { token = env("K") }`, 1, "goes to the approver's url"},
		{"approver {\ncommand = [\"a\"]\nurl = \"https://a.test\"\n}", 3, "keep one"},
		{rule("allow", `approves = ["ask.x"]`), 3, "your own policy"},
		{`audit { max_age = "6m" }`, 1, "hours or days"},
		{`audit { max_size = "100" }`, 1, "500MB"},
		{`audit { max_size = "1.5GB" }`, 1, "whole number"},

		// What the format has and this version doesn't do is never just ignored.
		{`use = ["pypi"]`, 1, "no presets"},
		{`mode = "monitr"`, 1, `did you mean "monitor"`},
		{`upstream { proxy = "proxy.test:8080" }`, 1, "starts with http://"},
		{`upstream { proxy = "http://me:pw@proxy.test" }`, 1, "never written"},
		{`upstream { proxy = "http://proxy.test/proxy.pac" }`, 1, "PAC"},
		{`upstream { proxy = "http://proxy.test:99999" }`, 1, "not a port"},
		{`upstream { user = "me" }`, 1, "needs both"},
		{`upstream { no_proxy = ["a.test, b.test"] }`, 1, "two entries"},
		{`upstream { no_proxy = ["10.*"] }`, 1, "ranges"},
		{`upstream { ca_files = ["gone.pem"] }`, 1, "can't read"},
		{`upstream { ca_files = ["postern.hcl"] }`, 1, "holds no certificate"},
		{`dns { servers = ["ns.test"] }`, 1, "is an address"},
		{`dns { forward = ["A"] }`, 1, "fake IP"},
		{`dns { forward = ["HTTPS"] }`, 1, "can't be forwarded"},
		{`dns { range = "10.0.0.0/8" }`, 1, "up to a /15"},
		{`dns { range = "127.1.0.0/16" }`, 1, "choose another"},
		{"dns { range = \"10.1.0.0/16\" }\nallow \"x\" { hosts = [\"10.1.2.3\"] }", 1, "overlaps"},
		{`upstream { no_proxy = ["10.0.0.0/8:22"] }`, 1, "ranges"},
		{`dns { range = "fd00::/20" }`, 1, "IPv4"},
		{`filesystem { sockets = ["postern.hcl"] }`, 1, "not a socket"},
		{`filesystem { sockets = ["gone.sock"] }`, 1, "start its server"},
		{`filesystem { sockets = ["@name"] }`, 1, "abstract"},
		{rule("deny", "follow_redirects = true"), 3, "unknown key"},
		{rule("allow", "protocol = \"tcp\"\nfollow_redirects = true"), 3, "not inspected"},
		{rule("credential", `secret = file("k", "")`), 3, "KEY=value"},
		{rule("credential", "optional = true\nsecret = file(\"k\")"), 3, "only a credential with an env()"},
		{credential("header = \"X-Key\"\nquery = \"key\""), 4, "one place"},
		{credential(`basic = "me"`), 3, "user and password"},
		{credential(`basic = "{secret}"`), 3, "user and password"},
		{credential("basic = \"me:{secret}\"\nformat = \"{secret}\""), 4, "remove this one"},
		{credential(`query = "key={secret}"`), 3, "only the parameter"},
		{credential(`path_format = "bot{secret}"`), 3, "how the path begins"},
		{credential(`path_format = "/{secret}.json"`), 3, "end of a segment"},
		{credential(`placeholder = "sk-{hex:4}"`), 3, "too little"},
		{credential(`files = { ".npmrc" = "{placeholder}" }`), 3, "private home"},
		{credential(`files = { "~/../x" = "{placeholder}" }`), 3, "private home"},
		{credential(`files = { "~/.netrc" = "{secret}" }`), 3, "never the secret"},
		{rule("credential", "secret = env(\"K\")\ninject_only = true\nfollow_redirects = true"), 1, "allows nothing"},
		{rule("allow", `rate = "100"`), 3, "100/m"},
		{rule("allow", `rate = "0/s"`), 3, "100/m"},
		{rule("allow", `rate = "5/fortnight"`), 3, "100/m"},
		{rule("deny", `rate = "5/s"`), 3, "unknown key"},
		{rule("allow", `expires = "01/02/2027"`), 3, "2027-01-31"},
		{rule("allow", `expires = "2027-01-31T18:00:00"`), 3, "with its zone"},
		{rule("allow", `expires = "h"`), 3, "8h"},
	} {
		_, err := load(t, c.text)
		problems, _ := errors.AsType[policy.Problems](err)
		if len(problems) != 1 || problems[0].Position.Line != c.line || !strings.Contains(problems[0].Message, c.says) {
			t.Errorf("%.200s\nwant one problem on line %d that says %q, got: %v", c.text, c.line, c.says, err)
		}
	}
}

func TestMessagesDoNotRepeatSecrets(t *testing.T) {
	for _, text := range []string{
		"credential \"x\" {\nhosts = [\"a.test\"]\nsecret = \"hunter2\"\n}",
		"credential \"x\" {\nhosts = [\"a.test\"]\nsecret = “hunter2”\n}",
		"credential \"x\" {\nhosts = [\"a.test\"]\ntoken = \"hunter2\"\n}",
		"credential \"x\" {\nhosts = [\"a.test\"]\nformat = \"Bearer hunter2\"\n}",
		"credential \"x\" {\nsecret: \"hunter2\"\n}",
		"credential \"x\" {\nsecret = hunter2\n}",
		`credential "x" { header = "Authorization: Bearer hunter2" }`,
		`credential "x" { secret = env("sk-hunter2") }`,
		`credential "x" { secret = enf("ghp_hunter2AbCdEfGh1234567890") }`,
		`credential "x" { secret = "hunter2" }`,
		`allow "x" { hosts = ["https://me:hunter2@a.test"] }`,
	} {
		if _, err := load(t, text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s\ngot: %v", text, err)
		}
	}
}

func TestAFileThatIsNoListIsNotQuoted(t *testing.T) {
	_, err := loadFiles(t, map[string]string{"postern.hcl": `allow "x" { hosts_file = "key" }`, "key": "A=hunter\n"})
	if err == nil || !strings.Contains(err.Error(), "key:1: ") || strings.Contains(err.Error(), "hunter") {
		t.Errorf("got: %v", err)
	}
}

func encodeUTF16(order binary.AppendByteOrder, mark string) func(string) string {
	return func(s string) string {
		var out []byte
		for _, unit := range utf16.Encode([]rune(mark + s)) {
			out = order.AppendUint16(out, unit)
		}
		return string(out)
	}
}

func TestFilesReadTheSameHoweverTheyAreSaved(t *testing.T) {
	const text = `allow "list" {
  hosts      = ["docs.test"]
  hosts_file = "hosts.txt"
  methods    = ["GET"]
}
deny "ads" {
  hosts = ["ads.cdn.test"]
}
environment {
  pass = ["CI"]
}
`
	const list = "bücher.example\n*.cdn.test\nlast.test\n"
	lines := func(to string) func(string) string {
		return func(s string) string { return strings.ReplaceAll(s, "\n", to) }
	}
	for name, save := range map[string]func(string) string{
		"plain":               lines("\n"),
		"BOM":                 func(s string) string { return "\ufeff" + s },
		"CRLF":                lines("\r\n"),
		"CR":                  lines("\r"),
		"UTF-16LE":            encodeUTF16(binary.LittleEndian, "\ufeff"),
		"UTF-16BE":            encodeUTF16(binary.BigEndian, "\ufeff"),
		"UTF-16LE with CRLF":  func(s string) string { return encodeUTF16(binary.LittleEndian, "\ufeff")(lines("\r\n")(s)) },
		"comments":            lines(" # “note”\n# other.test\n"),
		"blank lines":         lines("\n\n \t\n"),
		"stray spaces":        lines(" \t\n   "),
		"pasted spaces":       lines("\u00a0\u200b\n\u00a0\u00a0"),
		"spaces within texts": strings.NewReplacer(`["`, `[" `, `"]`, ` "]`).Replace,
		"no final newline":    strings.TrimSpace,
	} {
		p, err := loadFiles(t, map[string]string{"postern.hcl": save(text), "hosts.txt": save(list)})
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		got := fmt.Sprint(p.Rules(), p.Settings().Environment.Pass)
		for _, host := range []string{"docs.test", "xn--bcher-kva.example", "a.cdn.test", "last.test", "ads.cdn.test", "other.test"} {
			got += " " + string(p.Explain(request(t, "https://"+host)).Verdict)
		}
		if want := "[docs.test, bücher.example, *.cdn.test, last.test; methods GET ads.cdn.test] [CI] allow allow allow allow deny deny"; got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestAMistakeInAListNamesTheList(t *testing.T) {
	for list, want := range map[string]string{
		"a.test\n\n“b.test”\n":     "hosts.txt:3: it has curly quotes in it; remove them\n     3 | “b.test”",
		"a.test\n0.0.0.0 b.test\n": "hosts.txt:2: an entry is one host",
		"a.test\nb\xfccher.test\n": "line 2 is not UTF-8",
	} {
		_, err := loadFiles(t, map[string]string{"postern.hcl": `allow "x" { hosts_file = "hosts.txt" }`, "hosts.txt": list})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %s, got %v", want, err)
		}
	}
}

func TestLayersAddUp(t *testing.T) {
	p, err := loadFiles(t, map[string]string{
		"user.hcl":    "deny \"x\" { hosts = [\"a.test\"] }\nallow \"x\" { hosts = [\"u.test\"] }\nfilesystem {\nhome = \"ephemeral\"\nhide = [\".env\"]\n}",
		"postern.hcl": "allow \"x\" { hosts = [\"a.test\", \"p.test\"] }\nfilesystem {\nhome = \"private\"\nhide = [\"./a\", \"/home/someone/b\", \"!.env\"]\n}",
	}, "a.test", "f.test")
	if err != nil {
		t.Fatal(err)
	}
	for host, want := range map[string]string{
		"a.test": "deny user user.hcl:1", "u.test": "allow user user.hcl:2",
		"p.test": "allow project postern.hcl:1", "f.test": "allow flags --allow",
	} {
		d := p.Explain(request(t, host))
		if got := fmt.Sprint(d.Verdict, " ", d.Rule.Position().Layer, " ", d.Rule.Position()); got != want {
			t.Errorf("%s: got %s, want %s", host, got, want)
		}
	}
	if got, want := p.Settings().Filesystem, (policy.Filesystem{Hide: [][]string{{".env"}, {"/a", "~/b", "!.env"}}}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestCommandSources(t *testing.T) {
	for call, want := range map[string][]string{
		`command("gh auth token")`:         {"gh", "auth", "token"},
		`command("op", "read", "a b")`:     {"op", "read", "a b"},
		`command(["/opt/my tools/get"])`:   {"/opt/my tools/get"},
		`command("~/bin/get", "~/a", "b")`: {"/home/someone/bin/get", "/home/someone/a", "b"},
	} {
		p := mustLoad(t, "credential \"x\" {\nhosts = [\"a.test\"]\nsecret = "+call+"\n}")
		if got := p.Credentials()[0].Secret.Command; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %q", call, got)
		}
	}
}
