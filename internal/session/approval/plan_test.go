package approval

import (
	"testing"

	"github.com/postern/postern/audit"
)

func TestAPlanNamesOnlyWhatItSeemsTo(t *testing.T) {
	for text, want := range map[string]string{
		"Docs.Test.": "docs.test", "https://docs.test/a?b": "docs.test", "db.test:5432": "db.test:5432", "bücher.test": "xn--bcher-kva.test",
		"https://trusted.test@other.test/": "other.test", "localhost:6379": "localhost:6379", "[2001:db8::1]:22": "[2001:db8::1]:22",
		"*": "", ".test": "", "a.test:*": "", "10.0.0.0/8": "", "-a.test": "", "": "",
		"169.254.169.254": "", "[fd00:ec2::254]": "", "[64:ff9b::a9fe:a9fe]": "", "[::ffff:169.254.169.254]": "",
	} {
		if got, _, err := readPlanHost(text); got != want || (err == nil) != (want != "") {
			t.Errorf("%q gives %q (%v), want %q", text, got, err, want)
		}
	}
}

func TestOnlyAClearYesApproves(t *testing.T) {
	for reply, want := range map[string]Answer{
		"once\r\n": {Decision: audit.Allow, Scope: audit.Once}, " always ": {Decision: audit.Allow, Scope: audit.Always}, "reject": {Decision: audit.Deny},
		`{"decision": "deny", "scope": "run", "by": "ops"}`: {audit.Deny, audit.ForRun, "ops"},
		"": {}, "ok": {}, "{}": {}, "null": {}, "once\ndeny": {}, `{"decision": "monitor"}`: {}, `{"decision": "allow", "scope": "ever"}`: {},
		`{"decision": "allow"`: {}, `<html>allow</html>`: {},
	} {
		if got, err := readReply([]byte(reply)); got != want || (err == nil) != (want != Answer{} || reply == "") {
			t.Errorf("%q gives %+v (%v), want %+v", reply, got, err, want)
		}
	}
}
