package azure

import (
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/secret"
)

func TestParseCLIToken(t *testing.T) {
	now := time.Unix(1_800_000_000, 0).In(time.FixedZone("", 2*60*60)) // 10:00 local time
	for text, want := range map[string]time.Duration{
		`{"accessToken": "t", "expires_on": 1800003600, "expiresOn": "2020-01-01 00:00:00.000000"}`: time.Hour,
		`{"accessToken": "t", "expiresOn": "2027-01-15 10:30:00.000000"}`:                           30 * time.Minute,
		`{"accessToken": "t", "expires_on": 1}`:                                                     0,
		`{"accessToken": "t"}`:                                                                      0,
		`{"accessToken": "t\r\n", "expires_on": 1800003600}`:                                        0,
		`{"accessToken": "t", "expires_on": 1800003600}` + strings.Repeat(" ", secret.MaxSize):      0,
	} {
		if _, life, err := parseCLIToken(secret.NewValue(text), now); life != want || (err != nil) != (want == 0) {
			t.Errorf("%.80s: got %v, %v", text, life, err)
		}
	}
}

func FuzzParseCLIToken(f *testing.F) {
	f.Add(`{"accessToken": "made-up", "expires_on": 1800003600, "expiresOn": "2027-01-15 10:30:00.000000"}`)
	f.Fuzz(func(t *testing.T, text string) {
		token, life, err := parseCLIToken(secret.NewValue(text), time.Unix(1_800_000_000, 0))
		if err != nil && strings.Contains(err.Error(), "made-up") || err == nil && (life <= 0 || strings.ContainsAny(token.Reveal(), "\r\n")) {
			t.Errorf("got %v, %v", life, err)
		}
	})
}
