package broker

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/credential/google"
	"github.com/postern/postern/internal/secret"
)

const quotaProjectHeader = "X-Goog-User-Project"

// A googleInjector sends Google's access tokens, with the quota project that they need.
type googleInjector struct {
	*tokenInjector
	file atomic.Pointer[google.File] // the one that gave the latest token; nil with access_token
}

func newGoogle(c *credential) injector {
	g := new(googleInjector)
	if c.Google.AccessToken != nil {
		g.tokenInjector = newTokenInjector(c, c.places.Source(c.Google.AccessToken, false))
	} else {
		source := c.places.Source(c.Google.Credentials, true)
		g.tokenInjector = newTokenInjector(c, newCloudTokens(c, source, func(text secret.Value) (secret.Value, time.Duration, error) {
			file, err := google.ParseFile(text)
			if err != nil {
				return secret.Value{}, 0, fmt.Errorf("%s %w", source, err)
			}
			g.file.Store(file)
			return file.Token(context.Background(), c.Google, c.places)
		}))
	}
	g.retrier.rejects = func(resp *http.Response) bool {
		const unauthenticated = "16" // gRPC answers with status 200
		return isUnauthorized(resp) || resp.Header.Get("Grpc-Status") == unauthenticated
	}
	return g
}

func (g *googleInjector) check(_ Use, r *http.Request) *Refusal {
	call := readCloudCall(r)
	// With $httpMethod and $httpHeaders, Google takes the method and the headers from the query, where no rule sees them.
	if strings.Contains("&"+strings.ReplaceAll(call.query, ";", "&"), "&$http") {
		return &Refusal{audit.InvalidInput, "its query overrides its method or headers", g.Rule}
	}
	reads := !slices.ContainsFunc(call.methods, func(m string) bool { return m != http.MethodGet && m != http.MethodHead })
	return g.checkCall(google.IssuingCall(call.host, call.segments, call.query, reads))
}

func (g *googleInjector) send(u Use, r *http.Request, next http.RoundTripper) (*http.Response, error) {
	return g.retrier.send(r, func(r *http.Request, token secret.Value) (*http.Response, error) {
		g.inject(u, r, token)
		project := cmp.Or(r.Header.Get(quotaProjectHeader), g.Google.QuotaProject)
		if file := g.file.Load(); file != nil {
			project = cmp.Or(project, file.QuotaProject)
		}
		if project != "" {
			r.Header.Set(quotaProjectHeader, project)
		}
		return next.RoundTrip(r)
	})
}
