package metrics

import (
	"strconv"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

func TestLabelsAreBoundedAndBucketsAddUp(t *testing.T) {
	var s Set
	for _, ms := range []float64{5, 6, 1e6} {
		s.Observe(&audit.Event{Kind: audit.Result, Client: "ci", Status: 200, Millis: ms, Sent: 2})
	}
	for i := range 2 * maxClients {
		s.Observe(&audit.Event{Kind: audit.HTTP, Decision: audit.Deny, Reason: audit.NoRule, Client: strconv.Itoa(i)})
	}
	var text strings.Builder
	s.Write(&text, State{})
	for _, want := range []string{
		`postern_request_duration_seconds_bucket{client="ci",le="0.005"} 1`,
		`postern_request_duration_seconds_bucket{client="ci",le="300"} 2`,
		`postern_request_duration_seconds_bucket{client="ci",le="+Inf"} 3`,
		`postern_request_duration_seconds_count{client="ci"} 3`,
		`postern_sent_bytes_total{client="ci"} 6`,
		`postern_decisions_total{client="(other)",kind="http",decision="deny",reason="no-rule"} 257`,
	} {
		if !strings.Contains(text.String(), want+"\n") {
			t.Errorf("there is no line %s", want)
		}
	}
}
