package policy

import (
	"strings"
	"testing"
)

func TestExportDestinations(t *testing.T) {
	for _, c := range []struct{ body, want string }{
		{`otlp = "https://otel.example.com:4318"`, "https://otel.example.com:4318/v1/logs"},
		{`otlp = "https://otel.example.com/otlp/"`, "https://otel.example.com/otlp/v1/logs"},
		{`otlp = "http://collector:4318/v1/logs/"`, "http://collector:4318/v1/logs"},
		{`syslog = "tls://Logs.example.com"`, "tls://logs.example.com:6514"},
		{`syslog = "TCP://[2001:db8::1]:601"`, "tcp://[2001:db8::1]:601"},
		{`syslog = "unix:///dev/log"`, "unix:///dev/log"},
		{``, "has one destination"},
		{`otlp = "otel.example.com:4317"`, "gRPC is not spoken"},
		{`otlp = "https://me:pw@otel.example.com"`, "no password or query"},
		{"otlp = \"http://otel.example.com\"\ntoken = env(\"K\")", "not sent over plain HTTP"},
		{"otlp = \"https://otel.example.com\"\ntoken = \"abc\"", "never written in a policy"},
		{"otlp = \"https://otel.example.com\"\nheader = \"X-Key\"", "add a token"},
		{"syslog = \"tls://a.example\"\ntoken = env(\"K\")", "no place for a token"},
		{`syslog = "udp://logs.example.com"`, "events would be lost"},
		{`syslog = "logs.example.com:514"`, "syslog takes"},
	} {
		text := "audit {\nexport \"x\" {\n" + c.body + "\n}\n}\n"
		p, err := Load(Config{Files: []File{{User, "/policy.hcl"}}, Contents: map[string]string{"/policy.hcl": text}})
		if err == nil {
			if e := p.Settings().Exports[0]; e.OTLP+e.Syslog != c.want {
				t.Errorf("%s: got %+v, want %s", c.body, e, c.want)
			}
		} else if !strings.Contains(err.Error(), c.want) || strings.Contains(c.want, "://") {
			t.Errorf("%s: got %v, want %s", c.body, err, c.want)
		}
	}
}
