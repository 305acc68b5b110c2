//go:build linux

package policy

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestExamplesAndDocsPassCheck(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Must(os.CopyFS(w.Path("examples"), os.DirFS("../../../../examples")))
	for _, name := range []string{"coding-agent.hcl", "user-policy.hcl", "demo/postern.hcl"} {
		w.Postern("check", "examples/"+name).Succeeds().Omits(" 0 tests")
	}

	w.Write("vendors.txt", "vendor.example\n")
	w.Write("corp-root.pem", string(w.Net.CA()))
	w.Write("~/certs/corp.pem", string(w.Net.CA()))
	w.Write("~/notes/a", "")
	w.Write("../shared-lib/a", "")
	pages, _ := filepath.Glob("../../../../docs/*/*.md")
	top, _ := filepath.Glob("../../../../docs/*.md")
	checked := 0
	for _, page := range slices.Concat(pages, top, []string{"../../../../README.md"}) {
		text, err := os.ReadFile(page)
		w.Must(err)
		for _, block := range regexp.MustCompile("(?s)```hcl\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
			file := "page.hcl"
			if own := "~/.config/postern/policy.hcl"; strings.HasPrefix(block[1], "# "+own) {
				file = own
			}
			w.Write(file, block[1])
			args := []string{"check", w.Path(file)}
			if strings.HasPrefix(block[1], "# /etc/postern/policy.hcl") {
				args = append(args, "--admin")
			}
			r := w.Postern(args...)
			r.Check(r.Status == 0, "this block of "+page+" to pass:\n"+block[1])
			w.Policy("")
			checked++
		}
	}
	if checked == 0 {
		t.Error("the docs have no policy in them")
	}
}
