package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/payload"
	"github.com/postern/postern/internal/util/glob"
	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/policy/internal/hclfile"
	"github.com/postern/postern/policy/internal/urlpath"
)

// readScope reads a rule's git, graphql, mcp, gitlab or kubernetes blocks. Call it after the rule's methods
// and paths are read.
func (f *fileLoader) readScope(r *Rule, b *hclfile.Block) {
	git, graphQL, mcp, gitLab := b.Blocks("git"), b.Blocks("graphql"), b.Blocks("mcp"), b.Blocks("gitlab")
	kubernetes := b.Blocks("kubernetes")
	all := slices.Concat(git, graphQL, mcp, gitLab, kubernetes)
	switch {
	case len(all) == 0:
	case len(all) == len(kubernetes):
		r.scope = &scope{protocol: payload.Kubernetes}
		for _, block := range kubernetes {
			r.scope.kubernetes = append(r.scope.kubernetes, f.readKubernetesScope(r, block))
		}
	case len(all) > 1 && len(all) > len(git):
		all[len(all)-1].Fail("a rule has git blocks, kubernetes blocks, or one graphql, mcp or gitlab block; give this one a rule of its own")
	case git != nil && r.kind.restricts():
		git[0].Fail("a git block says what is allowed, so it belongs in an allow rule or a credential; " +
			`to restrict every push, use paths = ["/**/git-receive-pack"]`)
	case gitLab != nil && r.kind.restricts():
		gitLab[0].Fail("a gitlab block says what is allowed, so it belongs in an allow rule or a credential")
	case (git != nil || gitLab != nil) && r.conditional():
		all[0].Fail("a " + all[0].Type + " block knows its own methods and paths; put others in a rule of their own")
	case gitLab != nil:
		f.readGitLabScope(r, gitLab[0])
	case git != nil:
		r.scope = &scope{protocol: payload.Git}
		for _, block := range git {
			r.scope.git = append(r.scope.git, f.readGitScope(r, block))
		}
	case r.kind.restricts() && !b.Get("paths").Present():
		all[0].Fail(fmt.Sprintf(`%s would refuse all on its hosts that it can't read; say where the API is, as in paths = ["/%s"]`, r.id, all[0].Type))
	case graphQL != nil:
		r.defaultPaths("/", "/graphql", "/graphql/", "/api/graphql")
		f.readGraphQLScope(r, graphQL[0])
	default:
		r.defaultPaths("/", "/mcp", "/mcp/")
		f.readMCPScope(r, mcp[0])
	}
}

// defaultPaths restricts a rule with no paths to these. Otherwise it would also allow the host's other APIs,
// which ignore the body that was checked.
func (r *Rule) defaultPaths(paths ...string) {
	if r.paths != nil {
		return
	}
	for _, path := range paths {
		p, _ := urlpath.Compile(path, urlpath.Options{})
		r.paths = append(r.paths, p)
	}
	r.summary += "; paths " + strings.Join(paths, ", ")
}

func (f *fileLoader) readGitScope(r *Rule, b *hclfile.Block) gitScope {
	var g gitScope
	repositories, push, options, deletes := b.Get("repositories"), b.Get("push").List(), b.Get("push_options").List(), b.Get("delete")
	names, except := repositories.List(), b.Get("push_except").List()
	for _, item := range names {
		name := strings.TrimSuffix(strings.Trim(item.Text, "/"), ".git")
		p, err := urlpath.Compile("/"+name, urlpath.Options{})
		switch {
		case name == "" || strings.ContainsAny(name, ":@"):
			f.Fail(item.Line, `a repository is the path of its URL, as in "org/app"; its host goes in hosts`)
		case strings.Contains(name, "**"):
			f.Fail(item.Line, fmt.Sprintf(`%q: ** would also match the host's other pages; give each depth its own entry, as in "org/*" and "org/*/*"`, item.Text))
		case err != nil:
			f.Fail(item.Line, fmt.Sprintf("%q: %v", item.Text, err))
		}
		g.repositories = append(g.repositories, p)
	}
	g.push, g.except = f.readRefPatterns(push), f.readRefPatterns(except)
	for _, item := range options {
		if strings.ContainsAny(item.Text, "= ") {
			f.Fail(item.Line, fmt.Sprintf(`%q: give only the option's name, as in "ci.skip"`, item.Text))
		}
		g.options = append(g.options, glob.New(item.Text))
	}
	g.delete = deletes.Bool()
	switch {
	case !b.Finish():
	case !repositories.Present() || repositories.IsEmptyList():
		b.Fail(`this git block names no repository, so it can match nothing; add repositories = ["org/app"]`)
	case push == nil && (g.delete || options != nil || except != nil):
		b.Fail(`push_except, delete and push_options apply to pushes, and this block allows none; add push = ["refs/heads/agent/**"]`)
	}
	r.describe("git repositories", names)
	if r.describe("push to", push); push == nil {
		r.summary += ", read-only"
	} else if g.delete {
		r.summary += ", and delete there"
	}
	r.describe("but not to", except)
	r.describe("push options", options)
	return g
}

func (f *fileLoader) readRefPatterns(items []hclfile.Item) (patterns []string) {
	for _, item := range items {
		if problem := aboutRefPattern(item.Text); problem != "" {
			f.Fail(item.Line, fmt.Sprintf("%q: %s", item.Text, problem))
		}
		patterns = append(patterns, item.Text)
	}
	return patterns
}

// aboutRefPattern says what is wrong with an entry of push, if anything.
func aboutRefPattern(text string) string {
	switch {
	case !strings.HasPrefix(text, "refs/"):
		return fmt.Sprintf("write a ref in full, as in %q", "refs/heads/"+strings.TrimPrefix(strings.TrimPrefix(text, "/"), "heads/"))
	case slices.ContainsFunc(strings.Split(text, "/"), func(part string) bool { return part != "**" && strings.Contains(part, "**") }):
		return "** stands for whole parts, as in refs/heads/agent/**; within a part use one *"
	case strings.ContainsAny(text, "{}") || !payload.IsRef(strings.ReplaceAll(text, "*", "x")):
		return "it is not a ref's name; * stands for any text within a part, and /** for all below"
	case text == "refs/heads" || text == "refs/tags":
		return fmt.Sprintf("for all below it, write %q", text+"/**")
	}
	return ""
}

func (f *fileLoader) readGraphQLScope(r *Rule, b *hclfile.Block) {
	r.scope = &scope{protocol: payload.GraphQL}
	operations := b.Get("operations")
	items, repositories := operations.List(), b.Get("repositories")
	for _, item := range items {
		kinds := []string{payload.Query, payload.Mutation, payload.Subscription}
		switch kind, field, named := strings.Cut(strings.Join(strings.Fields(item.Text), " "), " "); {
		case !slices.Contains(kinds, kind):
			f.Fail(item.Line, fmt.Sprintf("operations can't have %q; %s", kind, hclfile.Suggest(kind, kinds)))
		case named && kind != payload.Mutation:
			f.Fail(item.Line, fmt.Sprintf(`%q: only a mutation can be named by its field, because a %s can reach the same data by many; write %q`, item.Text, kind, kind))
		case named && !syntax.Alphanumeric(field, "_*"):
			f.Fail(item.Line, fmt.Sprintf(`%q: give each mutation its own entry, as in "mutation createPullRequest"`, item.Text))
		case kind == payload.Mutation:
			r.scope.names = append(r.scope.names, r.nameGlob(cmp.Or(field, "*")))
		default:
			r.scope.kinds = append(r.scope.kinds, glob.New(kind))
		}
	}
	r.describe("GraphQL", items)
	f.readScopeRepositories(r, repositories, "mutations only in", `a repository is OWNER/NAME, as in "acme/app"`, func(name string) bool {
		return strings.Count(name, "/") == 1
	})
	switch {
	case !b.Finish():
	case !operations.Present() || operations.IsEmptyList():
		b.Fail(`this graphql block names no operation, so it can match nothing; add operations = ["query"]`)
	case !repositories.Present():
	case r.kind.restricts():
		repositories.Fail("repositories says where mutations are allowed, so it belongs in an allow rule or a credential")
	case r.scope.names == nil:
		repositories.Fail("repositories limits only mutations, and this block allows none; a query can read every repository")
	case !fitsAny(r.scope.kinds, payload.Query):
		repositories.Fail(`postern asks the server which repository a mutation changes; add "query" to operations`)
	}
}

// readScopeRepositories reads the repositories of a graphql block, or the projects of a gitlab block.
func (f *fileLoader) readScopeRepositories(r *Rule, v hclfile.Value, label, hint string, valid func(string) bool) {
	if v.IsEmptyList() {
		v.Fail("an empty list of " + v.Key + " can match nothing; " + hint)
	}
	items := v.List()
	for _, item := range items {
		if !valid(item.Text) || !syntax.Alphanumeric(item.Text, "_-./*") || slices.Contains(strings.Split(item.Text, "/"), "") {
			f.Fail(item.Line, hint)
		}
		r.scope.repositories = append(r.scope.repositories, glob.New(foldName(item.Text)))
	}
	r.describe(label, items)
}

func (f *fileLoader) readGitLabScope(r *Rule, b *hclfile.Block) {
	r.scope = &scope{protocol: payload.GitLab}
	projects, actions := b.Get("projects"), b.Get("quick_actions").List()
	f.readScopeRepositories(r, projects, "merge requests and comments in", `a project is its whole path or its number, as in "acme/app" or "42"`, func(name string) bool {
		return !strings.Contains(name, "*")
	})
	for _, item := range actions {
		r.scope.names = append(r.scope.names, glob.New(foldName(strings.TrimPrefix(item.Text, "/"))))
	}
	r.describe("quick actions", actions)
	if b.Finish() && !projects.Present() {
		b.Fail(`this gitlab block names no project, so it can match nothing; add projects = ["acme/app"]`)
	}
}

// nameGlob compiles a pattern for mutations, tools or MCP methods. A restriction ignores their case.
func (r *Rule) nameGlob(text string) glob.Glob {
	if r.kind.restricts() {
		text = foldName(text)
	}
	return glob.New(text)
}

func (f *fileLoader) readMCPScope(r *Rule, b *hclfile.Block) {
	r.scope = &scope{protocol: payload.MCP}
	toolList, methods := b.Get("tools"), b.Get("methods").List()
	tools := toolList.List()
	for _, item := range tools {
		r.scope.names = append(r.scope.names, r.nameGlob(item.Text))
	}
	for _, item := range methods {
		switch {
		case glob.New(foldName(item.Text)).Match(payload.Call):
			f.Fail(item.Line, fmt.Sprintf(`%q: tools says which tools are called; for all of them, write tools = ["*"]`, item.Text))
		case !strings.Contains(item.Text, "/") || strings.Contains(item.Text, " "):
			f.Fail(item.Line, fmt.Sprintf(`%q: these are methods of MCP, as in "resources/read" or "prompts/*"`, item.Text))
		}
		r.scope.kinds = append(r.scope.kinds, r.nameGlob(item.Text))
	}
	if b.Finish() && tools == nil && methods == nil && (r.kind.restricts() || !toolList.Present()) {
		b.Fail(`this mcp block names no tool; add tools = ["search", "get_*"]`)
	}
	if r.describe("MCP tools", tools); tools == nil && !r.kind.restricts() {
		r.summary += "; MCP, with no tool"
	}
	r.describe("MCP methods", methods)
}
