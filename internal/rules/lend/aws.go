package lend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/explain"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/policy"
)

// AWS lends one of the user's AWS profiles, or the keys in the environment. Of q it uses only what describes the host.
func AWS(ctx context.Context, q *ForgeRequest, want CloudRequest) (Grant, error) {
	profile := cmp.Or(want.Profile, q.variable("AWS_PROFILE"), q.claudeVariable("AWS_PROFILE"))
	keys, whose, err := q.findAWSKeys(ctx, want.Profile, profile)
	if err != nil {
		return Grant{}, err
	}
	region := cmp.Or(want.Region, q.claudeVariable("AWS_REGION"), q.variable("AWS_DEFAULT_REGION"))
	if region == "" && q.hasProgram("aws") {
		region, _ = q.output(ctx, "aws", "configure", "get", "region", "--profile="+cmp.Or(profile, "default")) // It may have none.
	}
	if region == "" {
		return Grant{}, errors.New("no region is set; add one, as in --region us-east-1")
	} else if err := checkIDs("a region", region); err != nil {
		return Grant{}, err
	}
	domain := ".amazonaws.com"
	if strings.HasPrefix(region, "cn-") {
		domain += ".cn"
	}
	g, services := cloudGrant{cloud: "aws"}, distinct(want.Services)
	if services == nil {
		services = []string{"bedrock"}
	}
	// A client that is told to use the profile ignores the keys in the environment.
	var files []string
	if profile != "" {
		text := "[" + profile + "]\naws_access_key_id=" + policy.PlaceholderMark + "\naws_secret_access_key=unused\n"
		files = []string{key("files", `{ "~/.aws/credentials" = `+draft.Quote(text)+" }")}
	}
	add := func(label, sentence, signingName, signingRegion string, hosts []string, items ...string) {
		regions := slices.Compact([]string{region, signingRegion}) // The first is the sandbox's default.
		inner := block("aws", append(slices.Clone(keys), key("services", draft.QuoteList([]string{signingName})), key("regions", draft.QuoteList(regions)))...)
		g.add(label, sentence, hosts, slices.Concat(items, files, []string{inner})...)
		files = nil
	}
	for _, service := range services {
		bucket, isBucket, err := cutBucket(service, "s3")
		whatever := "The sandbox can do whatever the account can with " + service + "."
		switch {
		case err != nil:
			return Grant{}, err
		case isBucket && strings.Contains(bucket, "."):
			// A certificate can't cover such a name, so clients put it in the path.
			add(service, whatever, "s3", region, []string{"s3." + region + domain}, key("paths", draft.QuoteList([]string{"/" + bucket + "/**"})))
		case isBucket:
			add(service, whatever, "s3", region, []string{bucket + ".s3." + region + domain, bucket + ".s3" + domain})
		case service == "s3":
			return Grant{}, errors.New("name each bucket, as in s3://NAME, or the sandbox could upload to a stranger's")
		case !syntax.Alphanumeric(service, "-") || service == "":
			return Grant{}, fmt.Errorf("%.100q is not the name of a service, such as dynamodb", service)
		case service == "bedrock":
			add("bedrock", "The sandbox can call Bedrock's models in "+region+".", "bedrock", region, []string{"bedrock-runtime." + region + domain},
				key("methods", `["POST"]`), key("paths", `["/model/**"]`), key("encoded_slash", `"literal"`))
			add("bedrock catalog", "It can list those models and their inference profiles.", "bedrock", region, []string{"bedrock." + region + domain},
				key("methods", `["GET"]`), key("paths", `["/inference-profiles/**", "/foundation-models/**"]`), key("encoded_slash", `"literal"`))
		case service == "iam" || service == "route53" || service == "cloudfront":
			add(service, whatever, service, "us-east-1", []string{service + domain})
		default:
			signingName, prefix := awsNames(service)
			add(service, strings.TrimSuffix(whatever, ".")+" in "+region+".", signingName, region, []string{prefix + "." + region + domain})
		}
	}
	sentences := []string{"It acts with " + whose + ". No real key enters the sandbox, and calls that issue one are refused."}
	if want.Services == nil {
		sentences = append(sentences, "To lend other services, name all that you want, as in: postern lend aws bedrock logs s3://BUCKET")
	}
	return g.finish(sentences...), nil
}

// awsNames returns the signing name of a service as the CLI calls it, and the start of its host name.
func awsNames(service string) (signingName, prefix string) {
	switch service {
	case "cloudwatch":
		return "monitoring", "monitoring"
	case "stepfunctions":
		return "states", "states"
	case "elb", "elbv2":
		return "elasticloadbalancing", "elasticloadbalancing"
	case "efs":
		return "elasticfilesystem", "elasticfilesystem"
	case "ses", "sesv2":
		return "ses", "email"
	case "ecr", "sagemaker", "pricing":
		return service, "api." + service
	}
	return service, service
}

// findAWSKeys returns the lines of the aws block that read the keys. As in the CLI, keys in the environment override a
// profile, unless a flag has asked for that.
func (q *ForgeRequest) findAWSKeys(ctx context.Context, asked, profile string) (settings []string, whose string, _ error) {
	if !syntax.Alphanumeric(profile, "-_.+@/:=, ") {
		return nil, "", fmt.Errorf("%.100q is not the name of a profile", profile)
	}
	if asked == "" && q.variable("AWS_ACCESS_KEY_ID") != "" && q.variable("AWS_SECRET_ACCESS_KEY") != "" {
		for _, name := range []string{"access_key_id", "secret_access_key", "session_token"} {
			if variable := "AWS_" + strings.ToUpper(name); q.variable(variable) != "" {
				settings = append(settings, key(name, "env("+draft.Quote(variable)+")"))
			}
		}
		return settings, "the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", nil
	} else if !q.hasProgram("aws") {
		return nil, "", errors.New("a profile is read with version 2 of the AWS CLI, which is not installed; install it, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	profile = cmp.Or(profile, "default")
	command := []string{"aws", "configure", "export-credentials", "--profile=" + profile}
	if _, err := q.output(ctx, command...); err != nil {
		return nil, "", fmt.Errorf("the profile %s gave no keys\n  to see why: aws sts get-caller-identity --profile %s", profile, explain.ShellQuote(profile))
	}
	return []string{key("credential_process", "command("+draft.QuoteList(command)+")")}, "the profile " + profile, nil
}
