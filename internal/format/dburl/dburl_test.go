package dburl

import (
	"strings"
	"testing"
)

func TestThePasswordIsFoundAndReplaced(t *testing.T) {
	for _, c := range []struct{ text, password, masked string }{
		{"postgres://me:pw@db/shop", "pw", "postgres://me:X@db/shop"},
		{"postgresql+psycopg://me:p%40w+@db:6432/shop?sslmode=require", "p@w+", "postgresql+psycopg://me:X@db:6432/shop?sslmode=require"},
		{"postgres://me:p@w@[::1]:5432", "p@w", "postgres://me:X@[::1]:5432"},
		{"mysql://me:a/b#c%@db/shop", "a/b#c%", "mysql://me:X@db/shop"},
		{"postgres://db/shop?user=me@corp&password=pw&sslrootcert=/ca&sslpassword=k&schema=a", "pw", "postgres://me%40corp:X@db/shop?user=me@corp&schema=a"},
		{"postgres://me:pw@db/shop?application_name=a@b", "pw", "postgres://me:X@db/shop?application_name=a@b"},
		{"rediss://:pw@cache/2", "pw", "rediss://:X@cache/2"},
	} {
		if u, ok := Parse(c.text); !ok || u.Password != c.password || u.With("X") != c.masked {
			t.Errorf("%s: got %+v, masked as %s", c.text, u, u.With("X"))
		}
	}
	for _, text := range []string{"", "pw", "https://me:pw@db", "postgres://db:x/shop", "postgres://db/" + strings.Repeat("a", MaxSize)} {
		if _, ok := Parse(text); ok {
			t.Errorf("%.40q was read", text)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("postgres://me:p@w@db:5432/shop?password=x&sslmode=require")
	f.Fuzz(func(t *testing.T, text string) {
		u, ok := Parse(text)
		if !ok || len(text) > MaxSize/4 {
			return
		}
		if again, ok := Parse(u.With("X")); !ok || again.Password != "X" || again.User != u.User || again.Host != u.Host || again.Port != u.Port {
			t.Errorf("%+v became %+v", u, again)
		}
	})
}
