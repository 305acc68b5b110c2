// Package doclinks tests that the manual's links work, and that the pages which the code names exist.
package doclinks

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	codeBlock = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan  = regexp.MustCompile("`[^`\n]*`")
	heading   = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	// A link is [text](target), [label]: target, or an HTML attribute.
	link       = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)|(?m:^\[[^\]]+\]: +(\S+))|\b(?:src|href)="([^"]+)"`)
	linkTarget = regexp.MustCompile(`\]\([^)]*\)`)
	notInSlug  = regexp.MustCompile(`[^\pL\pN _-]`)
	// A page's name in code starts at the repository's root, or climbs to it. One within a URL is another site's.
	pageName = regexp.MustCompile(`(?:^|[^\w./-]|\.\./)(docs/[\w/.-]+\.(?:md|png)(?:#[\w-]+)?)`)
)

func TestLinksResolve(t *testing.T) {
	broken, checked := brokenLinks(t, os.DirFS("../../.."))
	for _, text := range broken {
		t.Error(text)
	}
	if checked < 100 {
		t.Errorf("found only %d links", checked)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	files := fstest.MapFS{}
	for name, text := range map[string]string{
		"README.md":    "[a](docs/a.md#the-hosts_file-key) [b](docs/a.md#twice-1) [c](https://a.test/x) `[d](span)` [e](docs/a.md#comment) [f](gone.md)",
		"docs/a.md":    "# The `hosts_file` key\n## Twice\n## Twice\n```\n# comment\n[g](block)\n```\n[h](#twice) [i](../main.go) [j](#absent)",
		"main.go":      "// See docs/a.md, https://a.test/docs/b.md and docs/c.md.",
		"bin/built.sh": "docs/d.md",
	} {
		files[name] = &fstest.MapFile{Data: []byte(text)}
	}
	want := []string{
		"README.md: docs/a.md#comment: no such heading", "README.md: gone.md: no such file",
		"docs/a.md: #absent: no such heading", "main.go: docs/c.md: no such file",
	}
	if got, _ := brokenLinks(t, files); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// brokenLinks checks each relative link in the Markdown files, and each page of the manual that another file names.
func brokenLinks(t *testing.T, root fs.FS) (broken []string, checked int) {
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && slices.Contains([]string{".git", "bin", "dist", "shared", "testdata", "doclinks"}, entry.Name()) {
			return fs.SkipDir
		}
		if !entry.Type().IsRegular() {
			return nil
		}
		data, err := fs.ReadFile(root, name)
		pattern, base, text := pageName, ".", string(data)
		if path.Ext(name) == ".md" {
			pattern, base, text = link, path.Dir(name), codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(text, ""), "")
		} else if !strings.Contains(text, "docs/") {
			return err
		}
		for _, match := range pattern.FindAllStringSubmatch(text, -1) {
			target := strings.Join(match[1:], "")
			if strings.Contains(target, ":") {
				continue
			}
			checked++
			file, anchor, _ := strings.Cut(target, "#")
			if file == "" {
				file = path.Base(name)
			}
			if fault := resolve(root, path.Join(base, file), anchor); fault != "" {
				broken = append(broken, fmt.Sprintf("%s: %s: %s", name, target, fault))
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return broken, checked
}

// resolve says what is missing, or returns "". It makes an anchor from a heading as GitHub does.
func resolve(root fs.FS, file, anchor string) string {
	if _, err := fs.Stat(root, file); err != nil {
		return "no such file"
	}
	if anchor == "" {
		return ""
	}
	data, _ := fs.ReadFile(root, file)
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(string(data), ""), -1) {
		slug := notInSlug.ReplaceAllString(linkTarget.ReplaceAllString(strings.TrimSpace(match[1]), ""), "")
		slug = strings.ReplaceAll(strings.ToLower(slug), " ", "-")
		if n := seen[slug]; n == 0 && anchor == slug || n > 0 && anchor == fmt.Sprint(slug, "-", n) {
			return ""
		}
		seen[slug]++
	}
	return "no such heading"
}
