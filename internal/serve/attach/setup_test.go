package attach

import (
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// firstVersion is what the first release's serve sends, plus a field that this one does not know.
const firstVersion = `{"run":"k3x9q2","roots":"PEM","set":{"APP_ENV":"test"},"placeholders":{"API_KEY":"p"},
	"files":{".config/a":"p"},"ports":{"5432":"localhost:5432"},"stand_ins":"198.18.0.0/15","later":1}`

var invalidEdits = [][2]string{
	{`"k3x9q2"`, `""`},
	{"198.18.0.0/15", "::/15"},
	{"/15", "/31"},
	{"APP_ENV", "A;B"},
	{"API_KEY", "1"},
	{`"test"`, `"\u0000"`},
	{".config/a", "../a"},
	{".config/a", "/a"},
	{".config/a", "."},
	{"localhost:5432", `a:5432\r\n`},
	{"localhost:5432", "localhost:1"},
	{"{", "<"},
}

func TestParseSetup(t *testing.T) {
	k, err := parseSetup([]byte(firstVersion))
	if err != nil || k.Run != "k3x9q2" || k.Roots != "PEM" || k.Set["APP_ENV"] != "test" || k.Placeholders["API_KEY"] != "p" ||
		k.Files[".config/a"] != "p" || k.Ports[5432] != "localhost:5432" || k.FakeRange.Bits() != 15 {
		t.Errorf("got %+v, %v", k, err)
	}
	for _, s := range invalidEdits {
		if _, err := parseSetup([]byte(strings.Replace(firstVersion, s[0], s[1], 1))); err == nil {
			t.Errorf("took %s in place of %s", s[1], s[0])
		}
	}
}

func FuzzParseSetup(f *testing.F) {
	f.Add(firstVersion)
	for _, s := range invalidEdits {
		f.Add(strings.Replace(firstVersion, s[0], s[1], 1))
	}
	word, home := regexp.MustCompile(`^[A-Za-z_]\w*$`), filepath.FromSlash("/home/")
	f.Fuzz(func(t *testing.T, text string) {
		k, err := parseSetup([]byte(text))
		if err != nil {
			return
		}
		for _, variables := range []map[string]string{k.Set, k.Placeholders} {
			for name := range variables {
				if !word.MatchString(name) {
					t.Errorf("a shell would run %q", name)
				}
			}
		}
		for name := range k.Files {
			if !strings.HasPrefix(filepath.Join(home, name), home) {
				t.Errorf("%q leaves the home", name)
			}
		}
		for _, target := range k.Ports {
			if strings.ContainsAny(target, " \r\n") {
				t.Errorf("%q would break a request", target)
			}
		}
	})
}

// Nothing is dialled: on a VM, vsock leads to its real host.
func TestAtVsock(t *testing.T) {
	for text, want := range map[string]string{
		"3128": "vsock 2:3128", "1:70000": "vsock 1:70000", "": "", "2:": "", ":1": "", "-1": "", "1:2:3": "", "4294967296": "",
	} {
		if s, err := AtVsock(text); (err != nil) != (want == "") || err == nil && s.String() != want {
			t.Errorf("%q gave %v, %v", text, s, err)
		}
	}
}

func TestNetworkDevices(t *testing.T) {
	got := networkDevices([]net.Interface{
		{Name: "lo", Flags: net.FlagLoopback}, {Name: "tunl0"}, {Name: "sit0", Flags: net.FlagUp}, {Name: "eth0"},
	})
	if !slices.Equal(got, []string{"sit0", "eth0"}) {
		t.Errorf("got %q", got)
	}
}
