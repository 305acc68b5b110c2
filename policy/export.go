package policy

import (
	"cmp"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/policy/internal/hclfile"
)

// An Export is an extra destination for every log event. Exactly one of OTLP and Syslog is set.
type Export struct {
	Name string
	At   Position

	OTLP string // OTLP is the full URL that events are posted to.
	// Token is sent in Header. In Authorization it is sent as a bearer token.
	Token  *SecretSource
	Header string

	Syslog string // tls://HOST:PORT, tcp://HOST:PORT or unix://PATH
}

// same compares two exports but ignores their line numbers, which any edit above the block changes.
func (e Export) same(other Export) bool {
	return e.Name == other.Name && e.At.File == other.At.File && e.OTLP == other.OTLP && e.Syslog == other.Syslog &&
		e.Header == other.Header && (e.Token == nil) == (other.Token == nil) && (e.Token == nil || e.Token.String() == other.Token.String())
}

func (f *fileLoader) readExport(audit *hclfile.Block) {
	for _, b := range audit.Labelled("export") {
		f.claimLabel(b)
		e := Export{Name: b.Label, At: f.at(b.Line)}
		otlp, syslog, token, header := b.Get("otlp"), b.Get("syslog"), b.Get("token"), b.Get("header")
		switch {
		case !b.Finish():
		case otlp.Present() == syslog.Present():
			b.Fail(`an export has one destination: otlp = "https://HOST:4318" or syslog = "tls://HOST:6514"`)
		case syslog.Present() && token.Present():
			token.Fail("syslog has no place for a token")
		case header.Present() && !token.Present():
			header.Fail("header says where the token goes; add a token, or remove this")
		case syslog.Present():
			e.Syslog = readSyslog(syslog)
		default:
			if e.OTLP = readOTLP(otlp, token.Present()); token.Present() {
				e.Token, e.Header = new(f.readSecret(token)), cmp.Or(header.Text(), "Authorization")
			}
			if token.Present() && !httpguts.ValidHeaderFieldName(e.Header) {
				header.Fail(`header is only the name, as in "X-Api-Key"`)
			}
		}
		f.policy.exports = append(f.policy.exports, e)
	}
}

// readOTLP adds the path for logs to a collector's base URL, as OpenTelemetry's SDKs do.
func readOTLP(v hclfile.Value, hasToken bool) string {
	text := v.Text()
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" {
		if text != "" {
			v.Fail(`otlp takes the URL of a collector's HTTP port, as in "https://otel.example.com:4318"; gRPC is not spoken`)
		}
		return ""
	}
	switch t, err := ParseTarget(u.Host, 1); {
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		v.Fail(`otlp takes a URL with no password or query; a key goes in token = env("NAME")`)
	case err != nil:
		v.Fail("otlp: " + err.Error())
	case hasToken && u.Scheme == "http" && !t.Host.IsLocalhost():
		v.Fail("a token is not sent over plain HTTP; use https://")
	}
	if !strings.HasSuffix(strings.TrimRight(u.Path, "/"), "/v1/logs") {
		return u.JoinPath("v1/logs").String()
	}
	return strings.TrimRight(u.String(), "/")
}

func readSyslog(v hclfile.Value) string {
	text := v.Text()
	scheme, rest, _ := strings.Cut(text, "://")
	var port uint16
	switch scheme = strings.ToLower(scheme); {
	case text == "":
		return ""
	case scheme == "unix" && strings.HasPrefix(rest, "/"):
		return "unix://" + rest
	case scheme == "tls":
		port = 6514
	case scheme == "tcp":
		port = 514
	case scheme == "udp":
		v.Fail("over UDP nothing tells of an outage, and events would be lost; use tcp:// or tls://")
		return ""
	default:
		v.Fail(`syslog takes "tls://HOST:PORT", "tcp://HOST:PORT" or "unix:///dev/log"`)
		return ""
	}
	t, err := ParseTarget(strings.TrimSuffix(rest, "/"), port)
	if err != nil {
		v.Fail("syslog: " + err.Error())
	}
	return scheme + "://" + t.String()
}
