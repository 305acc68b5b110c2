// Package sigv4 reads the signature that a client has put on a request to AWS, and signs the request again with other
// keys.
package sigv4

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/postern/postern/internal/secret"
)

// Keys are AWS credentials. Token is empty unless they are temporary.
type Keys struct{ ID, Secret, Token secret.Value }

// Equal reports whether two sets of keys have the same access key id.
func (k Keys) Equal(other Keys) bool { return k.ID.Equal(other.ID) }

// IsS3 reports whether a service uses S3's variant of the signature.
func IsS3(service string) bool {
	return slices.Contains([]string{"s3", "s3express", "s3-object-lambda", "s3-outposts"}, service)
}

// Sign replaces r's signature with one for the claim's service and region. rawPath is the path as it is sent, and
// payload is the result of Payload. A body in signed chunks is signed again as it is read.
func Sign(r *http.Request, rawPath string, c Claim, payload string, keys Keys, now time.Time) error {
	for _, name := range []string{"Authorization", "X-Amz-Date", "X-Amz-Security-Token", "X-Amz-S3session-Token", "X-Amz-Region-Set"} {
		delete(r.Header, name)
	}
	// The SDK signs every header that it is given. Give it only those that need signing, because a proxy on the way may
	// change the others.
	view := &http.Request{
		Method: r.Method, Host: cmp.Or(r.Host, r.URL.Host), Header: http.Header{},
		URL: &url.URL{Scheme: r.URL.Scheme, Opaque: "//host" + canonicalPath(rawPath, c.Service), RawQuery: r.URL.RawQuery},
	}
	for name, values := range r.Header {
		lower := strings.ToLower(name)
		if strings.HasPrefix(lower, "x-amz-") || lower == "content-type" || lower == "content-md5" || slices.Contains(c.Headers, lower) && !rewritten(lower) {
			view.Header[name] = values
		}
	}
	if slices.Contains(c.Headers, "content-length") {
		view.ContentLength = r.ContentLength
	}
	credentials := aws.Credentials{AccessKeyID: keys.ID.Reveal(), SecretAccessKey: keys.Secret.Reveal(), SessionToken: keys.Token.Reveal()}
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	if err := signer.SignHTTP(r.Context(), credentials, view, payload, c.Service, c.Region, now); err != nil {
		return err
	}
	r.Host = view.Host // the SDK has removed a default port
	maps.Copy(r.Header, view.Header)
	if (payload == signedChunks || payload == signedChunksAndTrailer) && r.Body != nil {
		_, seed, _ := strings.Cut(r.Header.Get("Authorization"), ", Signature=")
		r.Body = newChunks(r.Body, newChain(keys, c, now, seed))
	}
	return nil
}

// rewritten reports whether net/http changes or drops a header, which therefore can't be signed.
func rewritten(name string) bool {
	return slices.Contains([]string{"host", "connection", "te", "trailer", "upgrade", "keep-alive"}, name)
}

// canonicalPath returns the path as the server will sign it. S3 escapes each segment once and does not clean the path.
// Other services clean it and escape it a second time.
func canonicalPath(raw, service string) string {
	if !IsS3(service) {
		tidy := path.Clean("/" + raw)
		if strings.HasSuffix(raw, "/") && tidy != "/" {
			tidy += "/"
		}
		raw = tidy
	}
	segments := strings.Split(raw, "/")
	for i, segment := range segments {
		if name, err := url.PathUnescape(segment); err == nil && IsS3(service) {
			segment = name
		}
		segments[i] = escape(segment)
	}
	return strings.Join(segments, "/")
}
