// Package issuer asks a server for a token, and keeps the server's words out of errors.
package issuer

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

// maxReply has room for GitHub's description of 500 repositories.
const maxReply = 8 << 20

// A Reply has been read to its end.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
}

// Until returns the time left until expires by the server's clock, with which this machine's may disagree.
func (r Reply) Until(expires time.Time) time.Duration {
	if date, err := http.ParseTime(r.Header.Get("Date")); err == nil {
		return expires.Sub(date)
	}
	return time.Until(expires)
}

// Ask sends r. Its errors may be shown to the sandbox.
func Ask(client *http.Client, r *http.Request) (Reply, error) {
	resp, err := client.Do(r)
	if err != nil {
		return Reply{}, fmt.Errorf("%s %s", r.URL.Host, describe(err))
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if err != nil {
		return Reply{}, fmt.Errorf("%s %s", r.URL.Host, describe(err))
	}
	return Reply{resp.StatusCode, resp.Header, body}, nil
}

// describe passes on no error's text, since net/http quotes what it was sent.
func describe(err error) string {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "has a certificate that is not valid"
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "does not resolve"
	}
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
		return "did not answer in time"
	}
	return "could not be reached, or broke off"
}
