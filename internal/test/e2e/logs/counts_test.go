//go:build linux

package logs

import (
	"fmt"
	"testing"

	"github.com/postern/postern/audit"
)

func TestTheSummaryRunsAndThePageAgree(t *testing.T) {
	w := newReader(t)
	w.Net.Name("inner.test", "10.1.2.3")
	w.Policy(`deny "no" { hosts = ["other.test"] }`)
	// Two requests share a connection. Monitor mode lets inner.test by, until its address is known.
	w.Inside(`curl -s --noproxy '*' http://docs.test/a http://docs.test/b; curl -s https://docs.test/ https://inner.test/ https://other.test/; true`,
		"--mode", "monitor").Says("2 blocks in this run", "3 requests matched no rule")
	connection := w.WantLogged(audit.Event{Kind: audit.Connect, Host: "docs.test", Port: 80})
	if e := w.WantLogged(audit.Event{Kind: audit.HTTP, Path: "/b"}); e.Conn != connection.Seq {
		t.Errorf("the request names connection %d, want %d", e.Conn, connection.Seq)
	}
	w.Postern("runs").Says(" 2 (+3 let out) ")
	w.Postern("log", "--blocked").Says("\n3  ")

	u := startUI(w).enter()
	run, _ := u.block("docs.test", "allowable")
	type totals struct{ Blocked, Monitored int }
	w.Eventually("the page has the same totals", func() bool {
		got, _ := uiCall[struct{ Total totals }](u, "overview", fmt.Sprintf(`{"run":%q}`, run))
		return got.Total == totals{2, 3}
	})
}
