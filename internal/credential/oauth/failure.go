package oauth

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/oauth2"
)

// A serverError describes a failed request without quoting the server.
type serverError struct {
	message string
	status  int    // 0 if no answer could be read
	code    string // a standard OAuth error code, or ""
	wait    time.Duration
}

func (e *serverError) Error() string { return e.message }

// temporary reports whether the same request might succeed later.
func (e *serverError) temporary() bool {
	return e.status == 0 || e.status >= http.StatusInternalServerError || e.status == http.StatusTooManyRequests ||
		e.code == "temporarily_unavailable" || e.code == "server_error"
}

// standardCode returns code if RFC 6749, 7009, 7591, 8628, 8707 or OpenID Connect defines it.
func standardCode(code string) string {
	if slices.Contains(strings.Fields(`invalid_request invalid_client invalid_grant unauthorized_client unsupported_grant_type
		invalid_scope access_denied unsupported_response_type server_error temporarily_unavailable unsupported_token_type
		invalid_redirect_uri invalid_client_metadata expired_token invalid_target invalid_token
		interaction_required login_required consent_required`), code) {
		return code
	}
	return ""
}

func hostOf(endpoint string) string {
	u, err := url.Parse(endpoint)
	if err != nil {
		return "the server"
	}
	return u.Host
}

func refusal(endpoint string, resp *http.Response, code string) *serverError {
	e := &serverError{status: resp.StatusCode, code: standardCode(code)}
	e.message = fmt.Sprintf("%s answered %d (%s)", hostOf(endpoint), e.status, cmp.Or(e.code, "with no standard error code"))
	if e.status/100 == 3 {
		e.message = fmt.Sprintf("%s answered with a redirect, which postern doesn't follow", hostOf(endpoint))
	}
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 31); err == nil {
		e.wait = time.Duration(seconds) * time.Second
	}
	return e
}

// sanitize replaces an error from x/oauth2 or net/http. Both quote what the server sent, which can be a secret.
func sanitize(endpoint string, err error) *serverError {
	if e, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return refusal(endpoint, e.Response, e.ErrorCode)
	}
	what := "gave an answer that is not what OAuth prescribes"
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		what = "has a certificate that can't be verified"
	} else if _, ok := errors.AsType[*net.DNSError](err); ok {
		what = "can't be looked up"
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		what = "can't be reached: " + errno.Error()
	} else if e, ok := errors.AsType[*url.Error](err); ok && e.Timeout() {
		what = "did not answer in time"
	} else if ok {
		what = "can't be reached, or broke off"
	}
	return &serverError{message: hostOf(endpoint) + " " + what}
}
