package lend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/credential/google"
	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/policy"
)

const storageHost = "storage.googleapis.com"

// A googleLogin is where the user's tokens come from.
type googleLogin struct {
	setting, whose string // setting is the line of the google block that reads it.
	project        string // project is the one that its file names, if any.
}

// Google lends the user's Google Cloud log-in. Of q it uses only what describes the host.
func Google(ctx context.Context, q *ForgeRequest, want CloudRequest) (Grant, error) {
	login, err := q.findGoogleLogin(ctx, want)
	if err != nil {
		return Grant{}, err
	}
	project := cmp.Or(want.Project, q.variable("GOOGLE_CLOUD_PROJECT"))
	if project == "" && q.hasProgram("gcloud") {
		project, _ = q.output(ctx, "gcloud", "config", "get-value", "project") // It may have none.
	}
	settings := []string{login.setting}
	if want.Scopes != nil {
		settings = append(settings, key("scopes", draft.QuoteList(want.Scopes)))
	}
	vertexProject := cmp.Or(want.Project, q.claudeVariable("ANTHROPIC_VERTEX_PROJECT_ID"), project, login.project)
	if project = cmp.Or(project, login.project, vertexProject); project != "" {
		if err := checkIDs("a project", project, vertexProject); err != nil {
			return Grant{}, err
		}
		settings = append(settings, key("project", draft.Quote(project)))
	}
	g, inner, services := cloudGrant{cloud: "google"}, block("google", settings...), distinct(want.Services)
	var hosts, buckets []string
	for _, service := range services {
		bucket, isBucket, err := cutBucket(service, "gs")
		switch {
		case isBucket:
			buckets = append(buckets, bucket)
		case service != "vertex":
			name := strings.TrimSuffix(service, ".googleapis.com")
			hosts, err = append(hosts, name+".googleapis.com"), checkIDs("an API, such as bigquery", name)
		}
		if err != nil {
			return Grant{}, err
		}
	}
	if services == nil || slices.Contains(services, "vertex") {
		if err := g.addVertex(q, want.Region, vertexProject, inner, hosts); err != nil {
			return Grant{}, err
		}
	}
	if buckets != nil && !slices.Contains(hosts, storageHost) {
		g.addBuckets(buckets, inner)
	}
	if hosts != nil {
		g.add("apis", "The sandbox can do whatever the account can at "+strings.Join(hosts, ", ")+", in any project that admits it, even a stranger's.", distinct(hosts), inner)
	}
	g.rules = append(g.rules, block(`quiet "google metadata"`, key("hosts", `["metadata.google.internal"]`), key("reason", `"gcloud checks whether it runs in Google Cloud"`)))
	sentences := []string{"It acts as " + login.whose + ". No real token or key enters the sandbox, and calls that issue one are refused."}
	if services == nil {
		sentences = append(sentences, "To lend other APIs, name all that you want, as in: postern lend google vertex bigquery gs://BUCKET")
	}
	return g.finish(sentences...), nil
}

// addVertex lends one project's models. It leaves out the hosts that are lent whole, where two credentials would match.
func (g *cloudGrant) addVertex(q *ForgeRequest, region, project, inner string, whole []string) error {
	if project == "" {
		return errors.New("no project is set for Vertex AI; add --project ID")
	}
	// Claude Code has used us-east5 where no region is set.
	regions := []string{cmp.Or(region, q.claudeVariable("CLOUD_ML_REGION"), q.variable("GOOGLE_CLOUD_LOCATION"), "us-east5"), "global"}
	for _, entry := range q.Environ {
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "VERTEX_REGION_") && value != "" {
			regions = append(regions, value)
		}
	}
	regions = distinct(regions)
	if err := checkIDs("a region", regions...); err != nil {
		return err
	}
	var hosts []string
	for _, region := range regions {
		host := region + "-aiplatform.googleapis.com"
		if region == "global" {
			host = "aiplatform.googleapis.com"
		} else if !strings.Contains(region, "-") {
			host = "aiplatform." + region + ".rep.googleapis.com" // a multi-region, such as eu
		}
		if !slices.Contains(whole, host) {
			hosts = append(hosts, host)
		}
	}
	// The other verbs manage a model. setPublisherModelConfig, for one, can copy the whole project's prompts elsewhere.
	var paths [][]string
	for _, verb := range []string{"predict", "*Predict", "predictLongRunning", "fetchPredictOperation", "*Content", "*Tokens"} {
		paths = append(paths, []string{"/v1*/projects/" + project + "/locations/*/publishers/*/models/*:" + verb})
	}
	if hosts != nil {
		g.add("vertex", fmt.Sprintf("The sandbox can call Vertex AI's models in %s, at the cost of the project %s.", strings.Join(regions, ", "), project), hosts,
			key("methods", `["POST"]`), key("paths", longList(paths...)), inner)
	}
	return nil
}

// addBuckets lends the objects in some buckets. Its paths leave out the buckets' own settings, and copies to or from
// any other bucket, which the XML API would take in a header.
func (g *cloudGrant) addBuckets(buckets []string, inner string) {
	var writable, readable [][]string
	for _, name := range buckets {
		bucket := "/storage/v1/b/" + name
		objects := bucket + "/o"
		writable = append(writable, []string{objects, objects + "/*", objects + "/*/compose"}, []string{"/upload" + objects, "/resumable/upload" + objects})
		for _, to := range buckets {
			writable = append(writable, []string{objects + "/*/rewriteTo/b/" + to + "/o/*", objects + "/*/copyTo/b/" + to + "/o/*"})
		}
		readable = append(readable, []string{bucket, bucket + "/storageLayout"}, []string{"/download" + objects + "/*", "/" + name + "/**"})
	}
	hosts, literal := []string{storageHost}, key("encoded_slash", `"literal"`)
	g.add("storage", "The sandbox can read, write and delete the objects in gs://"+strings.Join(buckets, ", gs://")+".",
		hosts, key("paths", longList(writable...)), literal, inner)
	g.rules = append(g.rules, block(`allow "google storage reads"`, key("hosts", draft.QuoteList(hosts)), key("methods", `["GET", "HEAD"]`),
		key("paths", longList(readable...)), literal, key("credentials", `["google storage"]`)))
}

// findGoogleLogin looks where Google's libraries do, and then at gcloud's own log-in.
func (q *ForgeRequest) findGoogleLogin(ctx context.Context, want CloudRequest) (googleLogin, error) {
	const advice = "\n  to log in: gcloud auth application-default login"
	path := cmp.Or(want.Key, q.variable("GOOGLE_APPLICATION_CREDENTIALS"))
	if path == "" {
		path = filepath.Join(q.Home, policy.GoogleCredentialsFile)
		if dir := q.variable("CLOUDSDK_CONFIG"); dir != "" {
			path = filepath.Join(dir, filepath.Base(path))
		}
		if _, err := os.Stat(path); err != nil {
			return q.askGcloud(ctx, want, "gcloud's own log-in", "there are no application default credentials, and gcloud gave no token"+advice, "auth")
		}
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return googleLogin{}, err
	}
	shown := fspath.Abbreviate(path, q.Home)
	text, call, err := q.readSecretFile(ctx, policy.SecretSource{File: path})
	if err != nil {
		return googleLogin{}, err
	}
	file, err := google.ParseFile(secret.NewValue(text))
	if errors.Is(err, google.ErrOtherType) && want.Key == "" {
		return q.askGcloud(ctx, want, "the account in "+shown, "only gcloud can use "+shown+", and it gave no token"+advice, "auth", "application-default")
	} else if err != nil {
		return googleLogin{}, fmt.Errorf("%s %w", shown, err)
	}
	return googleLogin{
		key("credentials", call), cmp.Or(file.Account, "you") + ", with " + shown, cmp.Or(file.Project, file.QuotaProject),
	}, nil
}

// askGcloud returns a login whose tokens come from one of gcloud's groups of commands. failure is the error's text.
func (q *ForgeRequest) askGcloud(ctx context.Context, want CloudRequest, whose, failure string, group ...string) (googleLogin, error) {
	command := slices.Concat([]string{"gcloud"}, group, []string{"print-access-token"})
	if _, err := q.output(ctx, command...); err != nil {
		return googleLogin{}, errors.New(failure)
	} else if want.Scopes != nil {
		return googleLogin{}, fmt.Errorf("--scope can't narrow %s; use a service account's --key, or run: gcloud auth application-default login", whose)
	}
	return googleLogin{setting: key("access_token", "command("+draft.QuoteList(command)+")"), whose: whose}, nil
}
