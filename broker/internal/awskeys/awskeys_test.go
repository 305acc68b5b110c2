package awskeys

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/internal/secret"
)

func TestFromProcess(t *testing.T) {
	const keys = `"AccessKeyId": "id", "SecretAccessKey": "made-up"`
	for output, want := range map[string]string{
		`{"Version": 1, ` + keys + `}`:                                       "id, until 1",
		`{"Version": 1, ` + keys + `, "Expiration": "2100-01-01T00:00:00Z"}`: "id, until 2100",
		`{"Version": 1, ` + keys + `, "Expiration": "2000-01-01T00:00:00Z"}`: "have expired",
		`{"Version": 1, ` + keys + `, "SessionToken": "a\nb"}`:               "did not give JSON",
		`{"Version": 2, ` + keys + `}`:                                       "did not give JSON",
		`{"Version": 1, "AccessKeyId": "id"}`:                                "did not give JSON",
		`made-up`:                                                            "did not give JSON",
	} {
		found, expires, err := FromProcess(secret.NewValue(output))
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%s, until %d", found.ID.Reveal(), expires.Year())
		}
		if !strings.Contains(got, want) || strings.Contains(got, "made-up") {
			t.Errorf("%s: got %q, want %q", output, got, want)
		}
	}
}
