// Package issuer sends requests to the servers that issue tokens. Its errors never quote the server, which could echo a
// secret.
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

// maxReply is large enough for GitHub's description of 500 repositories.
const maxReply = 8 << 20

// A Reply is a response whose body has been read.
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

// Ask sends r and reads the reply. Its errors may be shown to the sandbox.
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

// describe names the kind of failure without using err's text, in which net/http may quote the server.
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
