package broker

import (
	"bytes"
	"fmt"
	"html"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/broker/internal/sigv4"
)

// maxForm is the size of the largest body that is searched for an action.
const maxForm = 1 << 20

var (
	// harmlessSTS lists the STS actions that issue no credentials. It is an allowlist, so an action that AWS adds is
	// refused.
	harmlessSTS = []string{"GetCallerIdentity", "GetAccessKeyInfo", "DecodeAuthorizationMessage"}
	// issuingIAM lists the IAM actions that make a key or a password that works outside the sandbox.
	issuingIAM = []string{
		"CreateAccessKey", "CreateServiceSpecificCredential", "ResetServiceSpecificCredential", "CreateLoginProfile", "UpdateLoginProfile",
	}
	// issuingElsewhere lists the actions of other services that return keys, tokens or passwords.
	issuingElsewhere = []string{
		"GetAuthorizationToken", "CreateSession", "GetDataAccess", "GetCredentialsForIdentity", "GetOpenIdTokenForDeveloperIdentity",
		"GetCredentials", "CreateBucketAccessKey", "GetInstanceAccessDetails",
	}
)

// namedActions returns the actions that a request names outside its body.
func namedActions(r *http.Request, service, path string, q sigv4.Query) []string {
	switch path = decoded(path); {
	case sigv4.IsS3(service) && q.Values("session") != nil:
		return []string{"CreateSession"}
	case sigv4.IsS3(service) && strings.HasSuffix(path, "accessgrantsinstance/dataaccess"):
		return []string{"GetDataAccess"}
	case service == "codeartifact" && strings.HasSuffix(path, "authorization-token"):
		return []string{"GetAuthorizationToken"}
	}
	return targetActions(r, path)
}

// targetActions returns the actions that a request names in AWS's JSON and CBOR protocols.
func targetActions(r *http.Request, path string) (actions []string) {
	for _, target := range r.Header["X-Amz-Target"] {
		actions = append(actions, target[strings.LastIndex(target, ".")+1:])
	}
	if _, operation, ok := strings.Cut(path, "/operation/"); ok {
		actions = append(actions, operation)
	}
	return actions
}

func containsAction(names []string, action string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, strings.TrimSpace(action)) })
}

// refuseIssuing refuses the first of actions that issues credentials and is not in credential_calls.
func (s *awsSigner) refuseIssuing(actions []string, issues func(string) bool) *Refusal {
	for _, action := range actions {
		if issues(action) && !containsAction(s.AWS.CredentialCalls, action) {
			return s.issuingRefusal(action)
		}
	}
	return nil
}

func (c *credential) issuingRefusal(action string) *Refusal {
	return &Refusal{audit.ByRule, fmt.Sprintf("%s could hand over real credentials, and is not in the credential_calls of %s", loggable(action), c.Rule.ID()), c.Rule}
}

// checkAction refuses a call that would give the client real credentials. The action may be named in the body, which
// checkAction then reads and puts back.
func (s *awsSigner) checkAction(r *http.Request, service string, q sigv4.Query) (*Refusal, error) {
	refuse := func(reason audit.Reason, message string) (*Refusal, error) {
		return &Refusal{reason, message, s.Rule}, nil
	}
	path := strings.Trim(writtenPath(r), "/")
	identity := service == "sts" || service == "iam"
	if refused := s.refuseIssuing(namedActions(r, service, path, q), func(a string) bool { return containsAction(issuingElsewhere, a) }); refused != nil {
		return refused, nil
	}
	// An S3-compatible server may serve STS and IAM at its root, whichever service the request is signed for.
	if !identity && (!sigv4.IsS3(service) || path != "") {
		return nil, nil
	}
	actions := append(q.Values("Action"), targetActions(r, path)...)
	isForm := strings.Contains(strings.ToLower(strings.Join(r.Header["Content-Type"], ",")), "x-www-form-urlencoded")
	if r.Body != nil && r.Body != http.NoBody && (identity || isForm) {
		body, err := io.ReadAll(io.LimitReader(r.Body, maxForm+1))
		if err != nil {
			return nil, err
		}
		encoded := r.Header["Content-Encoding"] != nil || strings.HasPrefix(r.Header.Get("X-Amz-Content-Sha256"), "STREAMING-") ||
			identity && bytes.ContainsFunc(body, func(r rune) bool { return r == 0 || r > '~' }) // as in UTF-16
		if encoded || len(body) > maxForm {
			return refuse(audit.InvalidInput, "its body is encoded or over 1 MiB, so its action can't be read")
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		// Check every Action that any parser could find, because servers differ on which one they use.
		form, _ := sigv4.ParseQuery(strings.ReplaceAll(string(body), ";", "&"))
		actions = append(actions, form.Values("Action")...)
	}
	if identity && actions == nil {
		return refuse(audit.InvalidInput, "it names no action")
	}
	return s.refuseIssuing(actions, func(a string) bool {
		return containsAction(issuingIAM, a) || service != "iam" && !containsAction(harmlessSTS, a)
	}), nil
}

// loggable returns action only if it looks like an action's name, so that other text from a body stays out of the log.
func loggable(action string) string {
	if action == "" || len(action) > 40 || strings.ContainsFunc(action, func(r rune) bool { return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') }) {
		return "its action"
	}
	return action
}

// refuse answers in AWS's error format, so that SDKs show the message.
func (s *awsSigner) refuse(r *http.Request, refused *Refusal) (*http.Response, error) {
	return s.refuseLate(r, refused, "text/xml", func(message string) []byte {
		return []byte("<ErrorResponse><Error><Code>AccessDenied</Code><Message>" + html.EscapeString(message) + "</Message></Error></ErrorResponse>\n")
	})
}
