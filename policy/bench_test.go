package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

// manyHosts returns a policy with a list of 100,000, and targets in and out of it.
func manyHosts(t testing.TB) (*policy.Policy, []policy.Target) {
	var list strings.Builder
	var targets []policy.Target
	for n := range 100_000 {
		fmt.Fprintf(&list, "host-%d.site-%d.example\n", n, n%997)
		targets = append(targets, request(t, fmt.Sprintf("host-%d.site-%d.example", n*7%130_000, n*7%130_000%997)).Target)
	}
	p, err := loadFiles(t, map[string]string{"hosts.txt": list.String(), "postern.hcl": `
allow "list" { hosts_file = "hosts.txt" }
allow "docs" { hosts = [".docs.test"] }
deny "ads" { hosts = ["*.ads.test"] }`})
	if err != nil {
		t.Fatal(err)
	}
	return p, targets
}

func TestADecisionOnAConnectionAllocatesNothing(t *testing.T) {
	p, targets := manyHosts(t)
	verdicts := map[policy.Verdict]int{policy.Allow: 0, policy.Deny: 0}
	if n := testing.AllocsPerRun(1, func() {
		for _, target := range targets {
			verdicts[p.DecideName(target.Host).Verdict]++
			verdicts[p.DecideConnection(target).Verdict]++
		}
	}); n > 100 || verdicts[policy.Allow] == 0 || verdicts[policy.Deny] == 0 {
		t.Errorf("%v allocations for the verdicts %v", n, verdicts)
	}
}

// manyRules returns a policy with n rules of every kind, and a test for each tenth.
func manyRules(n int) string {
	rules := []string{
		`allow "r#" { hosts = ["@", ".cdn.@"] }`,
		`allow "r#" {|hosts = ["shared.example.com"]|methods = ["GET"]|paths = ["/p#/**"]|}`,
		`deny "r#" { hosts = ["*.@"] }`,
		`ask "r#" {|hosts = ["@"]|methods = ["POST"]|}`,
		`credential "c#" {|hosts = ["@"]|env = "K#"|secret = env("K")|}`,
		`allow "r#" { hosts = ["[2001:db8::#]:5432"] }`,
		`allow "r#" {|hosts = ["@:22"]|protocol = "tcp"|}`,
		`allow "r#" {|hosts = ["git.example.net"]|git { repositories = ["o/r#"] }|}`,
		`allow "r#" {|hosts = ["api-*.@"]|credentials = ["c#"]|}`,
		`allow "r#" { hosts = ["@"] }|test "t#" {|request = "GET https://@/"|expect = "allow"|}`,
	}
	var text strings.Builder
	for i := range n {
		host := fmt.Sprintf("h%d.site%d.example", i, i/7)
		text.WriteString(strings.NewReplacer("#", fmt.Sprint(i), "@", host, "|", "\n").Replace(rules[i%len(rules)]) + "\n")
	}
	return text.String()
}

func BenchmarkCheck(b *testing.B) {
	for _, n := range []int{400, 4000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			text := manyRules(n)
			b.ReportAllocs()
			for b.Loop() {
				if report := mustLoad(b, text).Check(); report.Tests != n/10 || report.Failures != nil {
					b.Fatal(report)
				}
			}
		})
	}
}

func BenchmarkDecision(b *testing.B) {
	p, targets := manyHosts(b)
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		p.DecideConnection(targets[i%len(targets)])
	}
}
