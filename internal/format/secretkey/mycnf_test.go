package secretkey

import (
	"strings"
	"testing"
)

func TestThePasswordInAnOptionFile(t *testing.T) {
	for _, tt := range []struct{ text, suffix, want string }{
		{"[client]\npassword=a=b", "", "a=b"},
		{"[ Client ] # mine\r\n  loose_password = a b # why\r\n", "", "a b"},
		{"[client]\npassword=a#b", "", "a"},
		{"[client]\npassword=\"a#\\\"b\" # why", "", `a#"b`},
		{`[client]` + "\n" + `password='a\s\\s\q'`, "", `a \s\q`},
		{"[client]\npassword=a\n[mysql]\npassword=b\n[mysqldump]\npassword=c", "", "b"},
		{"[client]\npassword=a\n#password=b\n;password=c\n!include d", "", "a"},
		{"[client]\npassword=a\npassword", "", ""},
		{"password=a\n[mysqld]\npassword=b", "", ""},
		{"[client]\npassword=a\n[client_prod]\npassword=b", "", "a"},
		{"[client]\npassword=a\n[client_prod]\npassword=b", "_prod", "b"},
		{"[client]\npassword=a\n[client_prod]\nhost=b", "_prod", "a"},
		{"[client]\npassword=a", "_prod", ""},
	} {
		if got := Find(".my.cnf", tt.text, MyCnfKey(tt.suffix)); got != tt.want {
			t.Errorf("%q with the suffix %q gives %q, want %q", tt.text, tt.suffix, got, tt.want)
		}
	}
}

func FuzzParseMyCnf(f *testing.F) {
	f.Add("[client]\npassword = 'a\\'#' # b\n[clientx]\nuser", "x")
	f.Fuzz(func(t *testing.T, text, suffix string) {
		if password := ParseMyCnf(text, suffix)["password"]; password != "" && (len(password) >= len(text) || !strings.Contains(text, "password")) {
			t.Errorf("found %q", password)
		}
	})
}
