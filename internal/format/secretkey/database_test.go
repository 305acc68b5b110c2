package secretkey

import (
	"strings"
	"testing"
)

func TestPostgresFiles(t *testing.T) {
	const pgpass = "#db:5432:shop:me:comment\r\nshort:line\ndb:5432:shop:me:a\\:b\\\\:extra\r\n\\:\\:1:*:*:me:six\n*:*:*:me:any"
	const services = "[a]\r\nhost=db\r\n[shop]\r\n#password=comment\r\n password=a=b #c\r\npassword=later\r\n[z]\r\npassword=z"
	for _, c := range []struct{ text, key, want string }{
		{pgpass, Pgpass{Host: "db", Port: "5432", Database: "shop", User: "me"}.Key(), `a:b\`},
		{pgpass, Pgpass{Host: "::1", Port: "1", Database: "x", User: "me"}.Key(), "six"},
		{pgpass, "pgpass:other:5432:shop:me", "any"},
		{pgpass, "pgpass:db:5432:shop:you", ""},
		{services, ServiceKey("shop"), "a=b #c"},
		{services, ServiceKey("a"), ""},
	} {
		if got := Find("", c.text, c.key); got != c.want || NamesLine(c.key) {
			t.Errorf("%s gave %q, want %q", c.key, got, c.want)
		}
	}
}

func FuzzPostgresFiles(f *testing.F) {
	f.Add("a\\:b:5432:*:me:pw\n[s]\npassword=pw")
	f.Fuzz(func(t *testing.T, text string) {
		if entries := ParsePgpass(text); len(entries) > 0 && !strings.ContainsAny(entries[0].Port, `:\`) && Find("", text, entries[0].Key()) != entries[0].Password {
			t.Errorf("the key of %+v does not find it", entries[0])
		}
		if !strings.Contains(text, Find("", text, ServiceKey("s"))) {
			t.Error("a service's password was made up")
		}
	})
}
