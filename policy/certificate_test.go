package policy_test

import (
	"strings"
	"testing"
)

const certificateCredential = `credential "mtls" {
	hosts           = ["a.test"]
	certificate     = "/certs/me.pem"
	key             = store("me")
	tls_server_name = "inner.test"
}`

func TestClientCertificate(t *testing.T) {
	c := mustLoad(t, certificateCredential).Credentials()[0]
	if got := c.String(); !c.IsCertificateOnly() || len(c.Sources) != 2 || !strings.HasSuffix(got, `(signing with store("me")) to a.test; whose certificate is for inner.test`) {
		t.Errorf("it is shown as %s, and reads %v", got, c.Sources)
	}
	wantSlipsCaught(t, certificateCredential, []slip{
		{`certificate     = "/certs/me.pem"`, `secret = env("KEY")`, "key is the private key of a client certificate"},
		{`"/certs/me.pem"`, `"-----BEGIN CERTIFICATE-----"`, "says where the certificate is kept"},
		{`store("me")`, `"/certs/me.key"`, "a secret is never written in a policy"},
		{`"inner.test"`, `"inner.test:443"`, "tls_server_name is one name"},
		{`tls_server_name`, `ca_pem`, "ca_pem holds no certificate"},
		{`tls_server_name`, `ca_files`, "can't read it"},
	})
}

func TestTheLimitCapsClientCertificates(t *testing.T) {
	beside := strings.Replace(certificateCredential, "{", `{; secret = env("KEY")`, 1)
	for limit, kept := range map[string]int{
		`credentials = ["secret", "certificate"]`: 1, `credentials = ["secret"]`: 0, `credentials = ["certificate"]`: 0,
		`hosts = ["a.test", "inner.test"]`: 1, `hosts = ["a.test"]`: 0,
		`secrets = ["env", "file", "store"]`: 1, `secrets = ["env", "file"]`: 0,
	} {
		if got := len(under(t, "limit { "+limit+" }", beside).Credentials()); got != kept {
			t.Errorf("under %s, %d credentials are left, want %d", limit, got, kept)
		}
	}
}
