// Package awskeys gets temporary AWS keys: from a credential_process, or by assuming a role.
package awskeys

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/broker/internal/issuer"
	"github.com/postern/postern/broker/internal/sigv4"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

// ErrKeys is wrapped by Assume's error when STS rejects the base keys themselves.
var ErrKeys = errors.New("check the keys and this machine's clock")

// fields are the parts of a set of keys. They have the same names in a process's JSON and in STS's XML.
type fields struct {
	AccessKeyID                   string `json:"AccessKeyId" xml:"AccessKeyId"`
	SecretAccessKey, SessionToken string
	Expiration                    time.Time
}

func (f fields) keys() (keys sigv4.Keys, ok bool) {
	return sigv4.Keys{ID: secret.NewValue(f.AccessKeyID), Secret: secret.NewValue(f.SecretAccessKey), Token: secret.NewValue(f.SessionToken)},
		f.AccessKeyID != "" && f.SecretAccessKey != "" && httpguts.ValidHeaderFieldValue(f.AccessKeyID+f.SessionToken)
}

// FromProcess parses the output of a credential_process. expires is zero if the keys state no expiry.
func FromProcess(output secret.Value) (keys sigv4.Keys, expires time.Time, err error) {
	var printed struct {
		Version int
		fields
	}
	err = json.Unmarshal([]byte(output.Reveal()), &printed)
	keys, ok := printed.keys()
	switch expires = printed.Expiration; {
	case err != nil || !ok || printed.Version != 1:
		return sigv4.Keys{}, expires, errors.New("its credential_process did not give JSON with Version 1, AccessKeyId and SecretAccessKey")
	case !expires.IsZero() && time.Now().After(expires):
		return sigv4.Keys{}, expires, errors.New("its credential_process gave keys that have expired; sign in again outside the sandbox")
	}
	return keys, expires, nil
}

// Assume calls AssumeRole, and returns the session's keys and how long they last. Its errors quote nothing from STS but
// a known error code.
func Assume(client *http.Client, role *policy.AWSRole, region string, base sigv4.Keys) (sigv4.Keys, time.Duration, error) {
	form := url.Values{
		"Action": {"AssumeRole"}, "Version": {"2011-06-15"}, "RoleArn": {role.ARN}, "RoleSessionName": {role.SessionName},
		"DurationSeconds": {strconv.Itoa(int(role.Duration.Seconds()))},
	}
	if role.Policy != "" {
		form.Set("Policy", role.Policy)
	}
	if role.ExternalID != "" {
		form.Set("ExternalId", role.ExternalID)
	}
	r, err := http.NewRequest(http.MethodPost, role.STSURL+"/", strings.NewReader(form.Encode()))
	if err != nil {
		return sigv4.Keys{}, 0, err
	}
	r.Header = http.Header{"Content-Type": {"application/x-www-form-urlencoded"}, "User-Agent": {"postern"}}
	if r.URL.Host == "sts.amazonaws.com" {
		region = "us-east-1" // the global endpoint accepts no other region
	}
	payload, err := sigv4.Payload(r, "sts")
	if err == nil {
		err = sigv4.Sign(r, r.URL.EscapedPath(), sigv4.Claim{Service: "sts", Region: region}, payload, base, time.Now())
	}
	if err != nil {
		return sigv4.Keys{}, 0, err
	}
	reply, err := issuer.Ask(client, r)
	if err != nil {
		return sigv4.Keys{}, 0, err
	}
	var answer struct {
		Session fields `xml:"AssumeRoleResult>Credentials"`
		Code    string `xml:"Error>Code"`
	}
	err = xml.Unmarshal(reply.Body, &answer)
	if code := answer.Code; code == "InvalidClientTokenId" || code == "SignatureDoesNotMatch" || code == "ExpiredToken" {
		return sigv4.Keys{}, 0, fmt.Errorf("%s answered AssumeRole with %d %s; %w", r.URL.Host, reply.Status, code, ErrKeys)
	} else if reply.Status != http.StatusOK {
		return sigv4.Keys{}, 0, fmt.Errorf("%s answered AssumeRole with %d%s", r.URL.Host, reply.Status, advice(answer.Code))
	}
	keys, ok := answer.Session.keys()
	life := reply.Until(answer.Session.Expiration)
	if err != nil || !ok || life <= 0 {
		return sigv4.Keys{}, 0, fmt.Errorf("%s gave no keys that can be used; check sts_url", r.URL.Host)
	}
	return keys, life, nil
}

func advice(code string) string {
	switch code {
	case "AccessDenied":
		return " " + code + "; check that the role trusts these keys, and external_id"
	case "MalformedPolicyDocument", "PackedPolicyTooLarge":
		return " " + code + "; check the policy in assume_role"
	case "ValidationError", "InvalidParameterValue":
		return " " + code + "; check assume_role, and that the role allows its duration"
	case "RegionDisabledException":
		return " " + code + "; set sts_url"
	}
	return ""
}
