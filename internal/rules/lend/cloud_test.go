package lend

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/policy"
)

// A script stands in for each CLI, so nothing here reaches a cloud.
func TestCloudGrants(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the stand-ins are shell scripts")
	}
	const (
		gcloud = `case "$*" in "auth print-access-token") echo token ;; "config get-value project") echo acme ;; *) exit 1 ;; esac`
		aws    = `case "$*" in *export-credentials\ --profile=dev) echo '{}' ;; *region\ --profile=dev) echo eu-west-1 ;; *) exit 1 ;; esac`
		vertex = "aiplatform.googleapis.com/v1/projects/"
	)
	for name, c := range map[string]struct {
		lend            func(context.Context, *ForgeRequest, CloudRequest) (Grant, error)
		want            CloudRequest
		says            string // says is in the rules, or in the error.
		allowed, denied []string
	}{
		"gcloud's own log-in": {
			Google,
			CloudRequest{Region: "eu"},
			`command(["gcloud", "auth", "print-access-token"])`,
			[]string{"POST https://" + vertex + "acme/locations/global/publishers/google/models/m:generateContent", "POST https://aiplatform.eu.rep.googleapis.com/v1beta1/projects/acme/locations/eu/publishers/a/models/m@1:rawPredict"},
			[]string{
				"POST https://" + vertex + "theirs/locations/global/publishers/google/models/m:generateContent", "POST https://" + vertex + "acme/locations/global/customJobs",
				"POST https://" + vertex + "acme/locations/global/publishers/google/models/m:setPublisherModelConfig",
			},
		},
		"a key with scopes": {
			Google,
			CloudRequest{Key: "key.json", Scopes: []string{"bigquery"}, Services: []string{"vertex", "aiplatform", "BigQuery.googleapis.com", "bigquery"}},
			`scopes = ["bigquery"]`,
			[]string{"GET https://bigquery.googleapis.com/", "POST https://" + vertex + "acme/locations/global/publishers/google/models/m:predict"},
			nil,
		},
		"a planted key":           {Google, CloudRequest{Key: "planted.json"}, "a sandbox can write to it", nil, nil},
		"scopes that can't apply": {Google, CloudRequest{Scopes: []string{"bigquery"}}, "can't narrow", nil, nil},
		"a pattern for a project": {Google, CloudRequest{Project: "*"}, "not the name of a project", nil, nil},
		"part of a bucket":        {Google, CloudRequest{Services: []string{"gs://a/b"}}, "not a whole bucket", nil, nil},
		"a profile": {
			AWS,
			CloudRequest{Profile: "dev", Services: []string{"bedrock", "s3://builds", "s3://a.b/", "cloudwatch", "iam"}},
			`"--profile=dev"`,
			[]string{
				"POST https://bedrock-runtime.eu-west-1.amazonaws.com/model/arn:aws:bedrock:eu-west-1:1:application-inference-profile%2Fa/invoke",
				"GET https://bedrock.eu-west-1.amazonaws.com/inference-profiles", "PUT https://builds.s3.eu-west-1.amazonaws.com/a",
				"GET https://s3.eu-west-1.amazonaws.com/a.b", "POST https://monitoring.eu-west-1.amazonaws.com/", "POST https://iam.amazonaws.com/",
			},
			[]string{"POST https://bedrock.eu-west-1.amazonaws.com/model-customization-jobs", "PUT https://s3.eu-west-1.amazonaws.com/theirs/a"},
		},
		"every bucket":     {AWS, CloudRequest{Profile: "dev", Services: []string{"s3"}}, "name each bucket", nil, nil},
		"no such profile":  {AWS, CloudRequest{}, "the profile default gave no keys", nil, nil},
		"no log-in at all": {Azure, CloudRequest{}, "az is not installed", nil, nil},
	} {
		t.Run(name, func(t *testing.T) {
			home := t.TempDir()
			write := func(name, text string) string {
				path := filepath.Join(home, name)
				if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
					t.Fatal(err)
				}
				return path
			}
			write("gcloud", "#!/bin/sh\n"+gcloud)
			write("aws", "#!/bin/sh\n"+aws)
			if c.want.Key != "" {
				c.want.Key = write(c.want.Key, "\ufeff"+`{"type": "service_account", "client_email": "robot@acme.test"}`+"\r\n")
			}
			g, err := c.lend(t.Context(), &ForgeRequest{
				Places: secret.Places{Environ: []string{"PATH=" + home}}, Home: home,
				Planted: func(path string) bool { return filepath.Base(path) == "planted.json" },
				Resolve: func(context.Context, string) []netip.Addr { return nil },
			}, c.want)
			if !strings.Contains(g.HCL+fmt.Sprint(err), c.says) || (err == nil) != (c.allowed != nil) {
				t.Fatalf("got %s, %v; want %s", g.HCL, err, c.says)
			}
			p, err := policy.Load(policy.Config{Home: home, Files: []policy.File{{Layer: policy.User, Path: write("policy.hcl", g.Rules())}}})
			if err != nil {
				t.Fatal(err)
			}
			for want, requests := range [][]string{c.denied, c.allowed} {
				for _, text := range requests {
					q, _ := policy.ParseRequest(text)
					if d := p.Explain(q); len(d.Credentials) != want {
						t.Errorf("%s gets %d credentials: %s", text, len(d.Credentials), d.Message)
					}
				}
			}
		})
	}
}
