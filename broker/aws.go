package broker

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker/internal/sigv4"
	"github.com/postern/postern/internal/format/placeholder"
	"github.com/postern/postern/policy"
)

const (
	bucketOwnerHeader = "X-Amz-Expected-Bucket-Owner"
	sourceOwnerHeader = "X-Amz-Source-Expected-Bucket-Owner"
	copySourceHeader  = "X-Amz-Copy-Source"
)

// A signer is the scheme of an aws credential. The client signs with made-up
// keys, whose id is the placeholder, and the signer signs again with real ones.
type signer struct {
	*holder
	keys      *awsKeys
	secretKey string // the client's

	pausedAt atomic.Pointer[time.Time]
}

func newAWS(h *holder, seed []byte) scheme {
	form, _ := placeholder.Parse("{upper:40}")
	return &signer{holder: h, keys: newAWSKeys(h), secretKey: form.Derive(seed, "the secret key of "+h.placeholder)}
}

func (s *signer) variables() map[string]string {
	if s.Env != "AWS_ACCESS_KEY_ID" {
		return map[string]string{s.Env: s.placeholder}
	}
	return map[string]string{s.Env: s.placeholder, "AWS_SECRET_ACCESS_KEY": s.secretKey}
}

func (s *signer) recognises(text string) bool { return strings.Contains(text, s.placeholder) }

func (s *signer) volunteers(r *http.Request) bool { return !s.mayHoldForeignKey(r) }

// claims keeps another rule from letting through what vet would refuse.
func (s *signer) claims(r *http.Request) bool {
	return s.Foreign != policy.PassForeign && s.mayHoldForeignKey(r)
}

// mayHoldForeignKey looks where Select does not.
func (s *signer) mayHoldForeignKey(r *http.Request) bool {
	return s.presignedByAnother(r) || slices.ContainsFunc(s.AWS.Services, sigv4.IsS3) && uploadsByForm(r)
}

// uploadsByForm leaves out the start of a multipart upload, whose Content-Type is the object's.
func uploadsByForm(r *http.Request) bool {
	return r.Method == http.MethodPost && strings.TrimSuffix(r.URL.RawQuery, "=") != "uploads" &&
		strings.Contains(strings.ToLower(strings.Join(r.Header["Content-Type"], ",")), "multipart/form-data")
}

func (s *signer) presignedByAnother(r *http.Request) bool {
	// Some servers also split at a semicolon.
	q, _ := sigv4.ParseQuery(strings.ReplaceAll(r.URL.RawQuery, ";", "&"))
	return slices.ContainsFunc(q.Keys(), func(key string) bool {
		id, _, _ := strings.Cut(key, "/")
		return !slices.ContainsFunc(s.broker.holders, func(h *holder) bool { return h.AWS != nil && h.placeholder == id })
	})
}

func (s *signer) vet(u Use, r *http.Request) *Refusal {
	_, _, refused := s.read(u, r)
	return refused
}

// read returns what r is to be signed for, and its query, or else why it is not signed.
func (s *signer) read(u Use, r *http.Request) (c sigv4.Claim, q sigv4.Query, refused *Refusal) {
	refuse := func(reason audit.Reason, format string, args ...any) (sigv4.Claim, sigv4.Query, *Refusal) {
		return c, q, &Refusal{reason, fmt.Sprintf(format, args...), s.Rule}
	}
	if s.Foreign == policy.RefuseForeign && s.presignedByAnother(r) {
		return refuse(audit.ForeignKey, "its query holds a key that is not postern's")
	}
	q, err := sigv4.ParseQuery(r.URL.RawQuery)
	if err == nil {
		c, err = sigv4.ReadClaim(u.taken.Get("Authorization"), q)
	}
	if err = cmp.Or(err, sigv4.CheckPayload(r.Header)); err != nil {
		return refuse(audit.InvalidInput, "%v", err)
	}
	if c.Service == "" {
		host := cmp.Or(r.URL.Host, r.Host)
		c.Service, c.Region = namedBy(host, s.AWS.Services), namedBy(host, s.AWS.Regions)
	}
	switch {
	case c.Service == "" || c.Region == "":
		return refuse(audit.InvalidInput, "neither a signature nor its host says which service and region it is for; sign it with the placeholder")
	case !slices.Contains(s.AWS.Services, c.Service):
		return refuse(audit.ByRule, "it is signed for the service %.40q, and %s has only %s", c.Service, s.Rule.ID(), strings.Join(s.AWS.Services, ", "))
	case !slices.Contains(s.AWS.Regions, c.Region):
		return refuse(audit.ByRule, "it is signed for the region %.40q, and %s has only %s", c.Region, s.Rule.ID(), strings.Join(s.AWS.Regions, ", "))
	case !c.Expires.IsZero() && time.Now().After(c.Expires):
		return refuse(audit.InvalidInput, "its presigned URL has expired")
	case slices.ContainsFunc(slices.Concat(r.Header[copySourceHeader], inQuery(r, copySourceHeader)), func(source string) bool { return !s.mayCopy(r, source) }):
		return refuse(audit.ByRule, "it copies from an object that %s could not GET", s.Rule.ID())
	case s.Foreign != policy.PassForeign && sigv4.IsS3(c.Service) && uploadsByForm(r):
		return refuse(audit.ForeignKey, "an upload by form has its key in its body, where postern can't sign; use PUT")
	}
	return c, q.Unsigned(), nil
}

// inQuery returns a header that has been moved into the query, as for a presigned URL.
func inQuery(r *http.Request, header string) (found []string) {
	for pair := range strings.FieldsFuncSeq(r.URL.RawQuery, func(c rune) bool { return c == '&' || c == ';' }) {
		if name, value, _ := strings.Cut(pair, "="); strings.EqualFold(plain(name), header) {
			found = append(found, plain(value))
		}
	}
	return found
}

// mayCopy holds the source of an S3 copy to the credential's scope, as a GET of it would be.
func (s *signer) mayCopy(r *http.Request, source string) bool {
	source, _, _ = strings.Cut(strings.TrimPrefix(source, "/"), "?")
	host, path := cmp.Or(r.URL.Host, r.Host), "/"+source
	if i := max(strings.LastIndex(host, ".s3."), strings.LastIndex(host, ".s3-")); i > 0 {
		bucket, key, _ := strings.Cut(source, "/")
		host, path = bucket+host[i:], "/"+key
	}
	target, err := policy.ParseTarget(host, 443)
	d := s.broker.policy.Load().DecideRequest(policy.Request{Target: target, TLS: target.Port != 80, Method: http.MethodGet, Path: path})
	return err == nil && (d.Verdict == policy.Allow || d.Verdict == policy.Monitor) && slices.ContainsFunc(d.Credentials, s.Is)
}

// namedBy returns the only one of names, or the only one that a label of host begins with.
func namedBy(host string, names []string) string {
	if len(names) > 1 {
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			return !strings.Contains("."+host, "."+name+".") && !strings.Contains("."+host, "."+name+"-")
		})
	}
	if len(names) != 1 {
		return ""
	}
	return names[0]
}

// send puts the signature in a header even for a presigned URL, so that a
// redirect can't hand the client a URL that works.
func (s *signer) send(u Use, r *http.Request, next http.RoundTripper) (*http.Response, error) {
	c, q, refused := s.read(u, r)
	if refused != nil {
		return s.refuse(r, refused)
	}
	if refused, err := s.vetAction(r, c.Service, q); err != nil {
		return nil, err
	} else if refused != nil {
		return s.refuse(r, refused)
	}
	if s.AWS.BucketOwner != "" && sigv4.IsS3(c.Service) {
		q = q.Without(bucketOwnerHeader)
		r.Header.Set(bucketOwnerHeader, s.AWS.BucketOwner)
		if r.Header[copySourceHeader] != nil {
			r.Header.Set(sourceOwnerHeader, s.AWS.BucketOwner)
		}
	}
	r.URL.RawQuery = q.String()
	resp, err := s.signAndSend(r, c, next)
	if e, ok := errors.AsType[sigv4.BodyError](err); ok {
		return s.refuse(r, &Refusal{audit.InvalidInput, e.Error(), s.Rule})
	}
	return resp, err
}

// signAndSend tries once more if AWS no longer knows the keys, there are new ones,
// and the request can be replayed.
func (s *signer) signAndSend(r *http.Request, c sigv4.Claim, next http.RoundTripper) (*http.Response, error) {
	payload, err := sigv4.Payload(r, c.Service)
	if err != nil {
		return nil, err
	}
	replay, err := keepBody(r)
	if err != nil {
		return nil, err
	}
	try := func(keys sigv4.Keys) (*http.Response, error) {
		out := clone(r)
		if err := sigv4.Sign(out, writtenPath(r), c, payload, keys, time.Now()); err != nil {
			return nil, err
		}
		return next.RoundTrip(out)
	}
	keys, err := s.keys.get(r.Context())
	if err != nil {
		if r.Body != nil {
			r.Body.Close()
		}
		return nil, s.noSecret(r.Context(), err)
	}
	resp, err := try(keys)
	if err != nil || pausing(s.pausedAt.Load()) || !rejectsKeys(resp) {
		return resp, err
	}
	if s.keys.drop(keys); replay == nil {
		s.pause()
		return resp, nil
	}
	fresh, err := s.keys.get(r.Context())
	if err == nil && fresh.ID.Reveal() == keys.ID.Reveal() {
		s.pause()
		return resp, nil
	}
	if resp.Body.Close(); err != nil {
		return nil, s.noSecret(r.Context(), err)
	}
	replay()
	if resp, err = try(fresh); err == nil && rejectsKeys(resp) {
		s.pause()
	}
	return resp, err
}

func (s *signer) pause() { s.pausedAt.Store(new(time.Now())) }

// rejectsKeys looks for the error's code, since AWS uses 400 and 403 for much else.
func rejectsKeys(resp *http.Response) bool {
	if resp.StatusCode != http.StatusBadRequest && resp.StatusCode != http.StatusUnauthorized && resp.StatusCode != http.StatusForbidden {
		return false
	}
	text := []byte(resp.Header.Get("X-Amzn-Errortype"))
	if resp.Body != http.NoBody {
		body := bufio.NewReaderSize(resp.Body, 512)
		head, _ := body.Peek(512)
		text, resp.Body = append(text, head...), struct {
			io.Reader
			io.Closer
		}{body, resp.Body}
	}
	return slices.ContainsFunc([]string{"ExpiredToken", "InvalidToken", "InvalidAccessKeyId", "InvalidClientTokenId", "UnrecognizedClient"},
		func(code string) bool { return bytes.Contains(text, []byte(code)) })
}

// writtenPath returns the path that r is sent with.
func writtenPath(r *http.Request) string {
	if rest, ok := strings.CutPrefix(r.URL.Opaque, "//"); ok {
		_, path, _ := strings.Cut(rest, "/")
		return "/" + path
	}
	return cmp.Or(r.URL.Opaque, r.URL.EscapedPath(), "/")
}
