package export

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

// These are the parts of OTLP's JSON encoding that postern uses.
type (
	exportRequest struct {
		ResourceLogs [1]struct {
			Resource struct {
				Attributes attributes `json:"attributes"`
			} `json:"resource"`
			ScopeLogs [1]struct {
				LogRecords []logRecord `json:"logRecords"`
			} `json:"scopeLogs"`
		} `json:"resourceLogs"`
	}
	logRecord struct {
		Time       int64      `json:"timeUnixNano,string"`
		Severity   int        `json:"severityNumber"`
		Name       string     `json:"eventName"`
		Body       value      `json:"body"`
		Attributes attributes `json:"attributes"`
	}
	attribute struct {
		Key   string `json:"key"`
		Value value  `json:"value"`
	}
	attributes []attribute
	value      struct {
		String string `json:"stringValue,omitempty"`
		Int    uint64 `json:"intValue,omitempty,string"`
	}
	exportResponse struct {
		PartialSuccess struct {
			Rejected json.Number `json:"rejectedLogRecords"`
		} `json:"partialSuccess"`
	}
)

const severityInfo, severityWarn = 9, 13

// maxRetryAfter is the longest Retry-After that is obeyed.
const maxRetryAfter = 5 * time.Minute

type otlp struct {
	policy.Export
	client    *http.Client
	token     *secret.Source
	warn      func(string)
	notBefore time.Time
}

func (a *attributes) add(key string, v value) {
	if v != (value{}) {
		*a = append(*a, attribute{key, v})
	}
}

// encodeOTLP uses each log line as a record's body, so that the copy's hash chain can be verified.
func encodeOTLP(records []audit.Record) ([]byte, error) {
	var request exportRequest
	logs := &request.ResourceLogs[0]
	host, _ := os.Hostname()
	logs.Resource.Attributes.add("service.name", value{String: "postern"})
	logs.Resource.Attributes.add("host.name", value{String: host})
	logs.Resource.Attributes.add("user.id", value{String: strconv.Itoa(os.Getuid())})
	for i := range records {
		e := &records[i]
		r := logRecord{Time: e.Time.UnixNano(), Severity: severityInfo, Name: "postern." + string(e.Kind), Body: value{String: string(e.Line)}}
		if isWarning(e) {
			r.Severity = severityWarn
		}
		r.Attributes.add("postern.run", value{String: e.Run})
		r.Attributes.add("postern.seq", value{Int: e.Seq})
		r.Attributes.add("postern.kind", value{String: string(e.Kind)})
		r.Attributes.add("postern.decision", value{String: string(e.Decision)})
		r.Attributes.add("postern.reason", value{String: string(e.Reason)})
		r.Attributes.add("postern.rule", value{String: e.Rule})
		r.Attributes.add("postern.credential", value{String: e.Credential})
		r.Attributes.add("postern.client", value{String: e.Client})
		r.Attributes.add("server.address", value{String: e.Host})
		r.Attributes.add("server.port", value{Int: uint64(e.Port)})
		logs.ScopeLogs[0].LogRecords = append(logs.ScopeLogs[0].LogRecords, r)
	}
	return json.Marshal(request)
}

// send keeps the events after a 4xx reply other than 400, although OTLP says to drop them, because the user can
// correct a wrong token or URL.
func (o *otlp) send(ctx context.Context, records []audit.Record) error {
	if time.Now().Before(o.notBefore) {
		return errors.New("the collector has asked for a pause")
	}
	body, err := encodeOTLP(records)
	if err != nil {
		return err
	}
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, o.OTLP, bytes.NewReader(body))
	if err != nil {
		return err
	}
	r.Header.Set("Content-Type", "application/json")
	var token secret.Value
	if o.token != nil {
		if token, err = o.token.Get(ctx); err != nil {
			return fmt.Errorf("there is no token: %w", err)
		}
		text := token.Reveal()
		if strings.EqualFold(o.Header, "Authorization") && !strings.Contains(text, " ") {
			text = "Bearer " + text
		}
		r.Header.Set(o.Header, text)
	}
	resp, err := o.client.Do(r)
	if err != nil {
		return unreachable(r.URL.Host, err)
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusBadRequest:
		return errRefused
	case http.StatusRequestEntityTooLarge:
		return errTooLarge
	case http.StatusUnauthorized, http.StatusForbidden:
		if o.token != nil {
			o.token.Drop(token)
		}
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		seconds, _ := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16)
		o.notBefore = time.Now().Add(min(time.Duration(seconds)*time.Second, maxRetryAfter))
	}
	return o.readAnswer(r.URL.Host, resp)
}

func (o *otlp) readAnswer(host string, resp *http.Response) error {
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("%s answered %d", host, resp.StatusCode)
	}
	// A captive portal or a dashboard's front page says 200 to anything.
	if strings.HasPrefix(resp.Header.Get("Content-Type"), "text/html") && resp.ContentLength != 0 {
		return fmt.Errorf("%s answered with a web page, so it is no collector", host)
	}
	var answer exportResponse
	_ = json.NewDecoder(io.LimitReader(resp.Body, 64<<10)).Decode(&answer)
	if n, _ := cmp.Or(answer.PartialSuccess.Rejected, "0").Int64(); n > 0 {
		o.warn(fmt.Sprintf("%s dropped %d events, and doesn't say which", host, n))
	}
	return nil
}

// unreachable describes a failed request without the error's text, which may quote a server that echoes the
// token.
func unreachable(host string, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Errorf("%s: %w", host, errno)
	} else if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%s does not answer", host)
	}
	return fmt.Errorf("%s can't be reached, or is not trusted", host)
}
