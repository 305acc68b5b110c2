//go:build linux

package credentials

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/test/testnet"
)

const (
	awsKeyID  = "AKIAMADEUP0000000001"
	awsSecret = "made/up+secret/key/for/the/tests/0123456"
	s3Host    = "s3.eu-west-1.amazonaws.com"
	bucketURL = "https://files." + s3Host
	// signedCurl signs as an SDK would. With -H it leaves the body's hash as it is told.
	signedCurl = `c() { scope=$1; shift; curl -sS --aws-sigv4 aws:amz:$scope -u $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY "$@"; }; `
)

// useAWS sets a policy with one aws credential, and extra lines for it and for its block.
func useAWS(w *e2e.World, outer, inner string) {
	if !strings.Contains(inner, "credential_process") {
		inner += "\naccess_key_id = env(\"AWS_ACCESS_KEY_ID\")\nsecret_access_key = env(\"AWS_SECRET_ACCESS_KEY\")"
	}
	w.Env = append(w.Env, "AWS_ACCESS_KEY_ID="+awsKeyID, "AWS_SECRET_ACCESS_KEY="+awsSecret, "AWS_EC2_METADATA_DISABLED=true")
	w.Policy(fmt.Sprintf(`environment { pass = ["AWS_*"] }
		credential "cloud" {
			hosts = ["files.%s", "h1.store.test", "sts.eu-west-1.amazonaws.com", "iam.amazonaws.com", "bedrock-runtime.eu-west-1.amazonaws.com"]
			%s
			aws {
				services = ["s3", "sts", "iam", "bedrock"]
				regions  = ["eu-west-1"]
				%s
			}
		}`, s3Host, outer, inner))
}

// serveStore puts MinIO, which checks each signature, behind every name, and makes the bucket "files".
func serveStore(w *e2e.World) {
	w.Need("minio", "aws")
	dir := w.TempDir()
	server := exec.Command(e2e.ToolsDir+"/bin/minio", "server", "--quiet", "--address", ":9000", dir+"/data")
	server.Env = []string{
		"HOME=" + dir, "PATH=" + e2e.SystemPath, "MINIO_ROOT_USER=" + awsKeyID, "MINIO_ROOT_PASSWORD=" + awsSecret, "MINIO_DOMAIN=" + s3Host,
		"MINIO_SITE_REGION=eu-west-1", "MINIO_BROWSER=off", "MINIO_UPDATE=off", "MINIO_CI_CD=on",
	}
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	w.Must(w.Net.StartFar(server))
	w.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })

	transport := &http.Transport{DisableCompression: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return w.Net.DialNear(testnet.OriginAddr.String() + ":9000")
	}}
	w.Net.Mux.Handle("/", &httputil.ReverseProxy{Transport: transport, ErrorLog: log.New(io.Discard, "", 0), Rewrite: func(pr *httputil.ProxyRequest) {
		pr.Out.URL.Scheme, pr.Out.URL.Host = "http", "minio"
	}})
	w.Eventually("MinIO is ready", func() bool { return w.Outside("curl -sf https://store.test/minio/health/cluster").Status == 0 })
	useAWS(w, "", "")
	w.Eventually("MinIO has a bucket", func() bool {
		return w.Outside(signedCurl+"c eu-west-1:s3 -f -X PUT -H 'X-Amz-Content-Sha256: UNSIGNED-PAYLOAD' "+bucketURL+"/").Status == 0
	})
}

// sawRequest wants a request to have reached the origin with each of the texts in its URI or header.
func sawRequest(w *e2e.World, texts ...string) {
	w.Helper()
	if !slices.ContainsFunc(w.Net.Requests(), func(r testnet.Request) bool {
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(fmt.Sprint(r), text) })
	}) {
		w.Errorf("no request had %q", texts)
	}
}

func TestAWSCLIWorksWithNoSetting(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		serveStore(w)
		w.Inside(`set -e; cd /tmp; head -c 18000000 /dev/urandom >big; aws --version | cut -d. -f1
			aws s3 cp --only-show-errors big s3://files/big; aws s3 cp --only-show-errors s3://files/big back; cmp big back`).Succeeds().Prints("aws-cli/2")
		sawRequest(w, "partNumber=3", "STREAMING-UNSIGNED-PAYLOAD-TRAILER", "Credential="+awsKeyID)

		w.Inside(`set -e; cd /tmp; seq 100000 | gzip >packed; aws s3 cp --only-show-errors --content-encoding gzip packed s3://files/packed
			aws s3 cp --only-show-errors s3://files/packed back; cmp packed back`).Succeeds()

		const name = `a b+c/é=(1)&$x;%41~*:.txt`
		w.Inside(`set -e; echo content >/tmp/f; aws s3 cp --only-show-errors /tmp/f 's3://files/`+name+`'
			aws s3api list-objects-v2 --bucket files --prefix 'a b+c/' --query 'Contents[].Key' --output text; env`).
			Succeeds().Says(name, "AWS_ACCESS_KEY_ID=AKIA").Omits(awsKeyID, awsSecret)

		w.Inside(`set -e; aws s3 presign 's3://files/` + name + `' >url; curl -sS "$(cat url)"`).Prints("content")
		w.Outside(`curl -sS "$(cat url)"`).Says("InvalidAccessKeyId")

		// A copy reads its source, so that must be in scope too.
		w.Inside(`set -e; aws s3api copy-object --bucket files --key open/a --copy-source 'files/` + name + `' >/dev/null`).Succeeds()
		useAWS(w, `paths = ["/open/**"]`, "")
		const copyTo = "aws s3api copy-object --bucket files --key open/b --copy-source "
		w.Inside(copyTo + "files/open/a").Succeeds()
		w.Inside(copyTo + "files/big; " + copyTo + "private/open/a").Fails().Says("could not GET").Omits("ETag")

		// The control: the server does check.
		useAWS(w, "", "")
		w.Env = append(w.Env, "AWS_SECRET_ACCESS_KEY=another/secret/key")
		w.Inside("aws s3 ls s3://files").Fails().Says("SignatureDoesNotMatch")
	})
}

func TestAWSSignsEachKindOfBody(t *testing.T) {
	mark := ";chunk-signature=" + strings.Repeat("0", 64) + "\r\n"
	chunks := "10000" + mark + strings.Repeat("a", 65536) + "\r\n400" + mark + strings.Repeat("a", 1024) + "\r\n0" + mark
	const chunked = " -H 'Content-Encoding: aws-chunked' -H 'X-Amz-Decoded-Content-Length: 66560' -H 'X-Amz-Content-Sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
	e2e.EachUser(t, func(w *e2e.World) {
		serveStore(w)
		w.Write("plain", strings.Repeat("a", 66560))
		w.Write("chunks", chunks+"\r\n")
		w.Write("trailed", chunks+"x-amz-checksum-crc32c:sOO8/Q==\r\nx-amz-trailer-signature:"+strings.Repeat("0", 64)+"\r\n\r\n")
		for i, upload := range []string{
			`curl -sS -T plain`,
			`c eu-west-1:s3 -T plain -H "X-Amz-Content-Sha256: $(sha256sum plain | cut -c-64)"`,
			`c eu-west-1:s3 -T plain -H 'X-Amz-Content-Sha256: UNSIGNED-PAYLOAD' -H 'Expect: 100-continue' --http1.1`,
			`c eu-west-1:s3 -T chunks` + chunked + `'`,
			`c eu-west-1:s3 -T trailed` + chunked + `-TRAILER' -H 'X-Amz-Trailer: x-amz-checksum-crc32c'`,
		} {
			url := fmt.Sprintf(" '%s/%d$(x)'", bucketURL, i)
			w.Inside(signedCurl + upload + url + " && curl -sS" + url + " | cmp - plain").Succeeds().Prints("")
		}
		w.Inside(signedCurl + `c eu-west-1:s3 -T plain -H 'Expect: 100-continue' --http1.1 -w '%{http_code}' https://h1.store.test/files/waited`).Prints("200")
		sawRequest(w, "/files/waited", "Expect:[100-continue]")

		// The control: the server checks each chunk's signature, and the hash.
		w.Outside(signedCurl + `c eu-west-1:s3 -T chunks` + chunked + `' ` + bucketURL + "/x").Says("SignatureDoesNotMatch")
		w.Inside(signedCurl + `c eu-west-1:s3 -T plain -H "X-Amz-Content-Sha256: $(sha256sum chunks | cut -c-64)" ` + bucketURL + "/x").Says("Mismatch")
		for _, url := range []string{bucketURL + "/x", "https://h1.store.test/files/x"} {
			w.Inside(signedCurl + `c eu-west-1:s3 -T plain` + chunked + `' ` + url).Says("not in signed chunks")
		}
	})
}

func TestAWSAssumesARoleWithAnInlinePolicy(t *testing.T) {
	const assume = "aws sts assume-role --role-arn arn:aws:iam::123456789012:role/agent --role-session-name mine"
	e2e.EachUser(t, func(w *e2e.World) {
		serveStore(w)
		w.Inside("echo kept >f; curl -sS -w '%{http_code}' -T f " + bucketURL + "/outside").Prints("200")
		w.Inside(assume).Fails().Says("AccessDenied", "AssumeRole could hand over real credentials").Omits("SecretAccessKey")
		w.WantLogged(audit.Event{Decision: audit.Deny, Host: "sts.eu-west-1.amazonaws.com", Rule: "credential.cloud"})
		useAWS(w, "", `credential_calls = ["AssumeRole"]`)
		w.Inside(assume).Succeeds().Says("SecretAccessKey")

		useAWS(w, "", `assume_role {
			arn    = "arn:aws:iam::123456789012:role/agent"
			policy = <<-JSON
				{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "s3:PutObject", "Resource": "arn:aws:s3:::files/agent/*"}]}
			JSON
		}`)
		before := len(w.Net.Requests())
		w.Inside(`aws s3 cp --only-show-errors f s3://files/agent/f && echo stored; aws s3 cp f s3://files/outside`).Fails().Says("stored", "AccessDenied")
		w.WantLogged(audit.Event{Kind: audit.Token, Reason: audit.Issued, Credential: "cloud"})
		for i, r := range w.Net.Requests()[before:] {
			if first := i == 0; strings.HasPrefix(r.Host, "sts.") != first || strings.Contains(fmt.Sprint(r), awsKeyID) != first {
				w.Errorf("request %d went to %s; want the first alone to go to STS and to have the user's key", i, r.Host)
			}
		}

		w.Env = append(w.Env, "AWS_SECRET_ACCESS_KEY=another/secret/key")
		w.Inside("curl -sS -w '%{http_code}' "+bucketURL+"/agent/f").Says("502", "answered AssumeRole with 403").Omits("<Error")
	})
}
