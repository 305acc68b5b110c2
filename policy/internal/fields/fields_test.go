package fields

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
)

const (
	no     = "no"
	maybe  = "maybe" // It escapes no restriction, and satisfies no grant.
	surely = "surely"
)

func outcome(m Matcher, r Request) string {
	switch o := m.Match(r); {
	case o.Surely:
		return surely
	case o.Possibly:
		return maybe
	}
	return no
}

func TestParameters(t *testing.T) {
	for _, c := range []struct {
		name    string
		values  []string
		queries map[string][]string
	}{
		{"dry_run", []string{"yes", "a b", "me@x/*"}, map[string][]string{
			surely: {"dry_run=yes", "x=1&dry_run=yes&", "dry_run=a+b", "dry_run=a%20b", "dry_run=me%40x%2Fy", "dry_run=me@x/y", "dry_run=yes&dry_runs=no", "x=%zz&dry_run=yes"},
			maybe: {
				"dry_run=yes&dry_run=no", "dry_run=no&dry_run=yes", "dry_run=yes&dry_run=yes", "dry_run=yes&dry_run", "dry_run=yes&dryRun=no",
				"dry_run=yes&dry.run=no", "dry_run=yes&+dry_run=no", "dry_run=yes&dry_run[]=no", "dry_run=yes&dry_run%5B0%5D=no", "dry_run=yes&dry_run%00x=no",
				"dry_run=yes&%2564ry_run=no", "dry_run=yes&%u0064ry_run=no", "dry_run=yes&x=1;dry_run=no", "x=1;dry_run=yes", "dry_run=yes;x=1",
				"%64ry_run=yes", "DRY_RUN=yes", "dry_run=%79es", "dry_run=%2579es", "dry_run=YES", "dry_run=ye%C5%BF", "dry_run=+yes", "dry_run=yes%00x",
				"dry_run=no,yes", "dry_run=me@x/y,other", "dry_run=me@x/%zz", "dry_run=yes#x", "dry_run=a%2Bb",
				"x=#&dry_run=yes", strings.Repeat("x=1&", maxParameters) + "dry_run=yes",
			},
			no: {"", "dry_run", "dry_run=", "dry_run=no", "dry_run=yess", "x=dry_run=yes", "xdry_run=yes", "x=1%26dry_run%3Dyes"},
		}},
		{"filter[a]", []string{"1,2"}, map[string][]string{
			surely: {"filter[a]=1,2", "filter%5Ba%5D=1%2C2&filter[b]=3"},
			maybe:  {"filter[a]=1,2&filter[a][]=3"},
		}},
		{"force", nil, map[string][]string{
			surely: {"", "forced=1"},
			maybe:  {"force", "force=", "Force=1", "force=1&force=", "x=#&force=1", "force#x=1", strings.Repeat("&", maxParameters) + "force=1"},
			no:     {"force=1"},
		}},
	} {
		m, _ := New(c.name, false, c.values)
		for want, queries := range c.queries {
			for _, query := range queries {
				if got := outcome(m, Request{Query: query}); got != want {
					t.Errorf("%s=%q in %q: got %s, want %s", c.name, c.values, query, got, want)
				}
				if got := outcome(m, Request{Query: query, HasForm: true}); got != maybe {
					t.Errorf("%q beside a form: got %s", query, got)
				}
			}
		}
	}
}

func TestHeaders(t *testing.T) {
	m, _ := New("x-tenant", true, []string{"acme-*"})
	for want, headers := range map[string][]http.Header{
		surely: {{"X-Tenant": {"acme-1"}}, {"X-Tenant": {"acme-1, acme-2"}, "Connection": {"close"}}},
		maybe: {
			{"X-Tenant": {"acme-1", "other"}},
			{"X-Tenant": {"other, acme-1"}},
			{"X-Tenant": {"acme-1, other"}},
			{"X_tenant": {"acme-1"}},
			{"X-Tenant": {"acme-1"}, "X_tenant": {"other"}},
			{"X-Tenant": {"ACME-1"}},
			{"X-Tenant": {`"acme-1"`}},
			{"X-Tenant": {"acme-1"}, "Connection": {"close, x-tenant"}},
		},
		no: {{}, {"X-Tenant": {"other"}}, {"X-Tenants": {"acme-1"}}},
	} {
		for _, header := range headers {
			if got := outcome(m, Request{Header: header, HasForm: true}); got != want {
				t.Errorf("%v: got %s, want %s", header, got, want)
			}
		}
	}
}

// FuzzMatch takes Go's own parser for one of the servers, with and without splitting at semicolons.
func FuzzMatch(f *testing.F) {
	for _, seed := range []string{"a=b", "a=b&a=c", "x;a=b", "%61=%62", "a=b%", "a%u00=b;"} {
		f.Add(seed)
	}
	m, _ := New("a", false, []string{"b"})
	f.Fuzz(func(t *testing.T, query string) {
		o := m.Match(Request{Query: query})
		for _, semicolon := range []string{"&", "%3B"} {
			form, _ := url.ParseQuery(strings.ReplaceAll(query, ";", semicolon))
			if seen := form["a"]; o.Surely && !slices.Equal(seen, []string{"b"}) || !o.Possibly && slices.Contains(seen, "b") {
				t.Errorf("got %+v, and a server reads %q", o, seen)
			}
		}
	})
}
