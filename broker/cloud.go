package broker

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/lease"
	"github.com/postern/postern/policy"
)

// cloudTokens is the supplier of a google or azure credential's access tokens.
type cloudTokens struct{ lease.Lease[secret.Value] }

// newCloudTokens returns a supplier that gets each token by calling issue with a fresh value from source.
func newCloudTokens(c *credential, source *secret.Source, issue func(secret.Value) (secret.Value, time.Duration, error)) *cloudTokens {
	t := new(cloudTokens)
	t.Logger = c.places.Logger
	t.Fetch = func() (secret.Value, lease.Term, error) {
		value, err := source.Get(context.Background())
		if err != nil {
			return secret.Value{}, lease.For(failurePause), err
		}
		// The token's own expiry says when the source is read next, and the user may have logged in again by then.
		source.Drop(value)
		token, life, err := issue(value)
		if err != nil {
			return secret.Value{}, lease.For(failurePause), err
		}
		c.recordToken(audit.Issued, fmt.Sprintf("an access token, good for %v", life.Round(time.Minute)))
		return token, lease.Expiring(life), nil
	}
	return t
}

func (t *cloudTokens) Drop(rejected secret.Value) { t.Lease.Drop(rejected.Equal) }

// checkCall refuses a call that could return real credentials, unless credential_calls has it. An empty name is no
// such call.
func (c *credential) checkCall(name string) *Refusal {
	if name == "" || containsAction(c.Cloud().CredentialCalls, name) {
		return nil
	}
	return c.issuingRefusal(name)
}

// A cloudCall is a request as the most lenient server would read it.
type cloudCall struct {
	host     string
	methods  []string // its own, and those in override headers, in upper case
	segments []string // the decoded path in lower case, without dot segments or parameters
	query    string   // decoded, and in lower case
}

// readCloudCall reads a request during Select.
func readCloudCall(r *http.Request) cloudCall {
	target, _ := policy.ParseTarget(r.Host, 443)
	call := cloudCall{host: target.Host.String(), methods: []string{strings.ToUpper(r.Method)}, query: strings.ToLower(decoded(r.URL.RawQuery))}
	for _, name := range []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"} {
		for _, value := range r.Header[name] {
			call.methods = append(call.methods, strings.Fields(strings.ToUpper(strings.ReplaceAll(value, ",", " ")))...)
		}
	}
	segments := strings.Split(strings.ToLower(strings.ReplaceAll(decoded(decoded(writtenPath(r))), `\`, "/")), "/")
	for i, segment := range segments {
		segment, _, _ = strings.Cut(segment, ";")
		segments[i] = strings.TrimSpace(segment)
	}
	call.segments = strings.FieldsFunc(path.Clean("/"+strings.Join(segments, "/")), func(r rune) bool { return r == '/' })
	return call
}

// answerSignIn answers a request that an SDK makes to its cloud's token endpoint, with the placeholder as the access
// token. It returns nil for a request that must be sent. Only the body shows whose request it is, so Select can't choose.
func (u Use) answerSignIn(r *http.Request) (*http.Response, error) {
	var answering []*credential
	for _, c := range u.atHost {
		if cloud := c.Cloud(); cloud != nil {
			if target, err := policy.ParseTarget(r.URL.Host, 443); err == nil && cloud.Answers(target, r.Method, writtenPath(r)) {
				answering = append(answering, c)
			}
		}
	}
	if answering == nil {
		return nil, nil
	} else if r.Method == http.MethodGet {
		return jsonReply(r, entraMetadata(r)), nil
	}
	var body []byte
	if r.Body != nil {
		var err error
		if body, err = io.ReadAll(io.LimitReader(r.Body, maxLoginMessage+1)); err != nil {
			return nil, err
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
	}
	refuse := func(c *credential, reason audit.Reason, why string) (*http.Response, error) {
		return c.refuseLate(r, &Refusal{reason, why, c.Rule}, "application/json", func(message string) []byte {
			data, _ := json.Marshal(map[string]string{"error": "access_denied", "error_description": message}) // can't fail: it has only strings
			return data
		})
	}
	if len(body) > maxLoginMessage {
		return refuse(answering[0], audit.InvalidInput, "its body is too long for a log-in")
	}
	text := decoded(string(body))
	if i := slices.IndexFunc(answering, func(c *credential) bool { return c.injector.recognises(text) }); i >= 0 {
		return jsonReply(r, tokenReply{answering[i].placeholder, "Bearer", int(time.Hour.Seconds())}), nil
	}
	// An agent's captured log-in may use the same endpoint, and refuses other keys by itself.
	if c := strictest(answering, func(*credential) bool { return true }); c.Foreign != policy.PassForeign && (u.chosen == nil || u.chosen.Capture == nil) {
		return refuse(c, audit.ForeignKey, "it asks for a token with a key that is not postern's")
	}
	return nil, nil
}

type tokenReply struct {
	AccessToken string `json:"access_token"`
	TokenType   string `json:"token_type"`
	ExpiresIn   int    `json:"expires_in"`
}

func jsonReply[T any](r *http.Request, value T) *http.Response {
	body, _ := json.Marshal(value) // can't fail: the callers pass only strings and numbers
	return ownReply(r, http.StatusOK, "application/json", body)
}
