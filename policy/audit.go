package policy

import (
	"cmp"
	"fmt"
	"math"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/policy/internal/hclfile"
)

const (
	defaultMaxAge  = 90 * 24 * time.Hour
	defaultMaxSize = 1 << 30
	unlimited      = "unlimited"
)

// Retention says how long a workspace's logs are kept. An unlimited value is math.MaxInt64.
type Retention struct {
	MaxAge  time.Duration
	MaxSize int64    // MaxSize is the total size of the logs, in bytes.
	at      Position // at is the last audit block, or zero if there is none.
}

func (r Retention) withDefaults() Retention {
	return Retention{cmp.Or(r.MaxAge, defaultMaxAge), cmp.Or(r.MaxSize, defaultMaxSize), r.at}
}

func (f *fileLoader) readRetention(b *hclfile.Block) {
	var ok bool
	r := &f.policy.retention
	r.at = f.at(b.Line)
	switch v := b.Get("max_age"); v.Text() {
	case "":
	case unlimited:
		r.MaxAge = math.MaxInt64
	default:
		// Refuse minutes, because whoever writes "6m" means months.
		if r.MaxAge, ok = syntax.ParseDuration(v.Text()); !ok || r.MaxAge < time.Hour || strings.Contains(v.Text(), "m") {
			v.Fail(`max_age is a number of hours or days, as in "12h" or "30d", or "unlimited"`)
		}
	}
	switch v := b.Get("max_size"); v.Text() {
	case "":
	case unlimited:
		r.MaxSize = math.MaxInt64
	default:
		if r.MaxSize, ok = syntax.ParseSize(v.Text()); !ok {
			v.Fail(`max_size is a whole number and a unit, as in "500MB" or "2GiB", or "unlimited"`)
		}
	}
}

// Recording says which events besides traffic are logged, as the audit blocks set it.
type Recording struct {
	Exec, File bool
	// ExecRequired is true if the admin's limit forbids a run whose programs can't be recorded.
	ExecRequired bool
	// Arguments puts programs' arguments in exec events.
	Arguments bool
	// NoArguments leaves arguments out of every event, including the run's own command. If the policy has no
	// arguments key, both fields are false.
	NoArguments bool

	setByAdmin bool // setByAdmin stops later layers from changing the two fields above.
}

// Recording returns what is logged besides traffic.
func (p *Policy) Recording() Recording { return p.recording }

func (f *fileLoader) readRecording(b *hclfile.Block) {
	r := &f.policy.recording
	if v := b.Get("arguments"); v.Present() {
		admin := f.at(v.Line).Layer == Admin
		if wanted := v.Bool(); admin || !r.setByAdmin {
			r.Arguments, r.NoArguments, r.setByAdmin = wanted, !wanted, admin
		}
	}
	for _, item := range b.Get("record").List() {
		switch item.Text {
		case "exec":
			r.Exec = true
		case "file":
			r.File = true
		default:
			f.Fail(item.Line, fmt.Sprintf("%.100q can't be recorded; %s", item.Text, hclfile.Suggest(item.Text, []string{"exec", "file"})))
		}
	}
}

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
