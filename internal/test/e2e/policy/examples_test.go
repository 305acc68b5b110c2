//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestExamplesAndDocsPassCheck(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.must(os.CopyFS(w.path("examples"), os.DirFS("../../../examples")))
	for _, name := range []string{"coding-agent.hcl", "user-policy.hcl", "demo/postern.hcl"} {
		w.postern("check", "examples/"+name).succeeds().omits(" 0 tests")
	}

	w.write("vendors.txt", "vendor.example\n")
	w.write("corp-root.pem", string(w.net.CA()))
	w.write("~/notes/a", "")
	w.write("../shared-lib/a", "")
	pages, _ := filepath.Glob("../../../docs/*/*.md")
	checked := 0
	for _, page := range append(pages, "../../../README.md") {
		text, err := os.ReadFile(page)
		w.must(err)
		for _, block := range regexp.MustCompile("(?s)```hcl\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
			file := "page.hcl"
			if own := "~/.config/postern/policy.hcl"; strings.HasPrefix(block[1], "# "+own) {
				file = own
			}
			w.write(file, block[1])
			args := []string{"check", w.path(file)}
			if strings.HasPrefix(block[1], "# /etc/postern/policy.hcl") {
				args = append(args, "--admin")
			}
			w.postern(args...).succeeds()
			w.policy("")
			checked++
		}
	}
	if checked == 0 {
		t.Error("the docs have no policy in them")
	}
}
