package sigv4

import (
	"cmp"
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	algorithm  = "AWS4-HMAC-SHA256"
	timeFormat = "20060102T150405Z"
)

// A Claim is what a client's own signature says about its request. Service and Region are empty if the request is
// unsigned or has an older kind of signature.
type Claim struct {
	Service, Region string
	Headers         []string  // the signed headers, in lower case
	Expires         time.Time // set only for a presigned URL
}

// ReadClaim parses an Authorization header or, if that is empty, a presigned query. It does not verify the signature,
// because the client's key is made up.
func ReadClaim(authorization string, q Query) (Claim, error) {
	var c Claim
	kind, rest, _ := strings.Cut(authorization, " ")
	fields := map[string]string{}
	for field := range strings.SplitSeq(rest, ",") {
		name, value, _ := strings.Cut(strings.TrimSpace(field), "=")
		fields[name] = value
	}
	if authorization == "" {
		kind, fields["Credential"], fields["SignedHeaders"] = q.get("X-Amz-Algorithm"), q.get("X-Amz-Credential"), q.get("X-Amz-SignedHeaders")
		c.Expires = q.expires()
	}
	if !strings.HasPrefix(kind, "AWS4-") {
		return c, nil
	}
	if kind != algorithm {
		return c, errors.New("it is signed with SigV4a or another variant, and only SigV4 is signed anew; use a regional endpoint")
	}
	scope := strings.Split(fields["Credential"], "/")
	if len(scope) != 5 || slices.Contains(scope, "") {
		return c, errors.New("its signature's Credential is not KEY/DATE/REGION/SERVICE/aws4_request")
	}
	c.Region, c.Service, c.Headers = scope[2], scope[3], strings.Split(strings.ToLower(fields["SignedHeaders"]), ";")
	return c, nil
}

// A Query is a parsed query string. Unlike url.Values, it keeps the order and distinguishes "a" from "a=".
type Query []parameter

type parameter struct {
	name, value string
	noValue     bool
}

// ParseQuery parses a query. A semicolon is ordinary text, as it will be for the server once String has escaped it. The
// Query is complete even if there is an error.
func ParseQuery(raw string) (Query, error) {
	var q Query
	var failed error
	for pair := range strings.SplitSeq(raw, "&") {
		name, value, valued := strings.Cut(pair, "=")
		name, nameErr := url.QueryUnescape(name)
		value, valueErr := url.QueryUnescape(value)
		if cmp.Or(nameErr, valueErr) != nil {
			failed = errors.New("it has a parameter with a % that begins no escape")
		}
		if pair != "" {
			q = append(q, parameter{name, value, !valued})
		}
	}
	return q, failed
}

// String encodes the query as SigV4 does, so that the server can read it in only one way.
func (q Query) String() string {
	pairs := make([]string, len(q))
	for i, p := range q {
		if pairs[i] = escape(p.name); !p.noValue {
			pairs[i] += "=" + escape(p.value)
		}
	}
	return strings.Join(pairs, "&")
}

func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

func (p parameter) among(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, p.name) })
}

// Values returns the values of the parameters with any of the names, ignoring case.
func (q Query) Values(names ...string) []string {
	var values []string
	for _, p := range q {
		if p.among(names) {
			values = append(values, p.value)
		}
	}
	return values
}

// Without returns q without the parameters with any of the names, ignoring case.
func (q Query) Without(names ...string) Query {
	return slices.DeleteFunc(slices.Clone(q), func(p parameter) bool { return p.among(names) })
}

func (q Query) get(name string) string { return cmp.Or(q.Values(name)...) }

// Keys returns the values of the parameters that name an access key, in SigV4 or SigV2.
func (q Query) Keys() []string { return q.Values("X-Amz-Credential", "AWSAccessKeyId") }

// Unsigned returns q without the parameters that make a URL presigned.
func (q Query) Unsigned() Query {
	if q.Values("AWSAccessKeyId") != nil {
		// Without AWSAccessKeyId, these names could be an API's own parameters.
		q = q.Without("AWSAccessKeyId", "Signature", "SignatureMethod", "SignatureVersion", "SecurityToken", "Expires", "Timestamp")
	}
	return q.Without("X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires", "X-Amz-SignedHeaders",
		"X-Amz-Signature", "X-Amz-Security-Token", "X-Amz-S3session-Token", "X-Amz-Region-Set")
}

func (q Query) expires() time.Time {
	if at, err := strconv.ParseInt(q.get("Expires"), 10, 64); err == nil && q.Values("AWSAccessKeyId") != nil {
		return time.Unix(at, 0)
	}
	signed, dateErr := time.Parse(timeFormat, q.get("X-Amz-Date"))
	seconds, err := strconv.ParseInt(q.get("X-Amz-Expires"), 10, 32)
	if dateErr != nil || err != nil {
		return time.Time{}
	}
	return signed.Add(time.Duration(seconds) * time.Second)
}
