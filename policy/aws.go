package policy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/policy/internal/hclfile"
)

// AWS is a credential's aws block. The broker signs matching requests with these keys.
type AWS struct {
	// Either Process is set, and prints the keys as an AWS credential_process does, or the other three hold
	// them. SessionToken may be nil.
	AccessKeyID, SecretAccessKey, SessionToken, Process *SecretSource

	Services, Regions []string // These are spelled as in a SigV4 signature.
	CredentialCalls   []string // CredentialCalls are the actions that may return real credentials to the client.
	BucketOwner       string   // BucketOwner, if set, is the account that must own every S3 bucket used.
	Role              *AWSRole
}

// An AWSRole is a role that the broker assumes with the keys. It then signs with the role's temporary keys.
type AWSRole struct {
	ARN, SessionName, ExternalID string
	Policy                       string // Policy is an optional IAM session policy, in JSON.
	Duration                     time.Duration
	STSURL                       string // Requests to STSURL are signed for the first region.
}

func (f *fileLoader) readAWS(c *Credential, b *hclfile.Block) {
	source := func(key string) *SecretSource { return f.readOptionalSource(c, b.Get(key)) }
	names := func(key, example string) []string {
		return b.Get(key).Texts(func(name string) bool { return syntax.Alphanumeric(name, "-_.") },
			fmt.Sprintf("write one name in each entry, such as %q, with no pattern", example))
	}
	a := &AWS{
		AccessKeyID: source("access_key_id"), SecretAccessKey: source("secret_access_key"),
		SessionToken: source("session_token"), Process: source("credential_process"),
		Services: names("services", "s3"), Regions: names("regions", "eu-west-1"),
	}
	var from []string
	for _, s := range present(a.AccessKeyID, a.SecretAccessKey, a.SessionToken, a.Process) {
		from = append(from, s.String())
	}
	c.AWS, c.Env, c.Shape = a, cmp.Or(c.Env, "AWS_ACCESS_KEY_ID"), cmp.Or(c.Shape, "AKIA{upper:16}")
	c.sends = fmt.Sprintf("requests signed for %s in %s with the keys %s",
		strings.Join(a.Services, ", "), strings.Join(a.Regions, ", "), strings.Join(from, ", "))

	a.CredentialCalls = b.Get("credential_calls").Texts(func(action string) bool { return syntax.Alphanumeric(action, "") },
		`credential_calls takes the bare names of actions, such as "AssumeRole"`)
	owner := b.Get("bucket_owner")
	if a.BucketOwner = owner.Text(); a.BucketOwner != "" && (len(a.BucketOwner) != 12 || strings.Trim(a.BucketOwner, "0123456789") != "") {
		owner.Fail("bucket_owner is the 12 digits of an account")
	}
	region := ""
	if a.Regions != nil {
		region = a.Regions[0]
		f.suggestRegion(region)
	}
	for _, inner := range b.Blocks("assume_role") {
		if a.Role != nil {
			inner.Fail("aws takes one assume_role")
		}
		a.Role = readRole(inner, region)
		c.sends += fmt.Sprintf(" (as %s, assumed at %s)", a.Role.ARN, a.Role.STSURL)
	}
	if a.CredentialCalls != nil {
		c.sends += " (the sandbox may get real credentials by " + strings.Join(a.CredentialCalls, ", ") + ")"
	}

	switch {
	case !b.Finish():
	case a.Process != nil && len(from) > 1:
		b.Fail("credential_process gives all the keys; remove it or the others")
	case a.Process == nil && (a.AccessKeyID == nil || a.SecretAccessKey == nil):
		b.Fail("aws needs both access_key_id and secret_access_key, or else credential_process")
	case a.Services == nil || a.Regions == nil:
		b.Fail(`aws needs both services and regions, as in services = ["s3"] and regions = ["eu-west-1"]`)
	case strings.Contains(c.Shape, "/"):
		b.Fail("the placeholder of an access key id can't have a slash")
	}
	refusePlace(c, b)
}

// suggestRegion sets the AWS region variables in the sandbox, unless an environment block sets them.
func (f *fileLoader) suggestRegion(region string) {
	set := f.policy.environment.Set
	// Some SDKs read only one of the two variables.
	region = cmp.Or(set["AWS_REGION"], set["AWS_DEFAULT_REGION"], region)
	f.suggestVariable("AWS_REGION", region)
	f.suggestVariable("AWS_DEFAULT_REGION", region)
}

func readRole(b *hclfile.Block, region string) *AWSRole {
	arn, name, document, duration := b.Get("arn"), b.Get("session_name"), b.Get("policy"), b.Get("duration")
	role := &AWSRole{ARN: arn.Text(), SessionName: cmp.Or(name.Text(), "postern"), ExternalID: b.Get("external_id").Text(), Duration: time.Hour}
	if role.ARN != "" && (!strings.HasPrefix(role.ARN, "arn:") || !strings.Contains(role.ARN, ":role/")) {
		arn.Fail(`arn is a role's, as in "arn:aws:iam::123456789012:role/agent"`)
	}
	if n := len(role.SessionName); n < 2 || n > 64 || !syntax.Alphanumeric(role.SessionName, "_+=,.@-") {
		name.Fail("session_name has 2 to 64 letters, digits and _+=,.@-")
	}
	if text := document.Text(); text != "" {
		// STS counts whitespace against its size limit.
		var compact bytes.Buffer
		if err := json.Compact(&compact, []byte(text)); err != nil || text[0] != '{' {
			document.Fail("policy is an IAM policy as one JSON object, best written between <<-JSON and JSON")
		}
		role.Policy = compact.String()
	}
	if text := duration.Text(); text != "" {
		if role.Duration, _ = time.ParseDuration(text); role.Duration < 15*time.Minute || role.Duration > 12*time.Hour {
			duration.Fail(`duration is from "15m" to "12h"`)
		}
	}
	regional := "https://sts." + region + ".amazonaws.com"
	if strings.HasPrefix(region, "cn-") {
		regional += ".cn"
	}
	role.STSURL = cmp.Or(readServiceURL(b.Get("sts_url"), "https://sts.amazonaws.com"), regional)
	if b.Finish() && !arn.Present() {
		b.Fail("assume_role needs the role's arn")
	}
	return role
}
