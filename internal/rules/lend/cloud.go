package lend

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// A CloudRequest is what the user asks to lend of a cloud account. Each field has a default.
type CloudRequest struct {
	Services []string // Services are the arguments, which name services, buckets or hosts.
	Region   string

	Profile string // Profile is for AWS.

	Project, Key string // These are for Google. Key is the path of a credentials file.
	Scopes       []string

	Subscription string // These are for Azure.
	Write        bool
}

// A cloudGrant is a grant for a cloud while it is being made.
type cloudGrant struct {
	cloud   string
	rules   []string
	summary []string
}

// add writes a credential, and a sentence about it.
func (g *cloudGrant) add(label, sentence string, hosts []string, items ...string) {
	items = append([]string{key("hosts", draft.QuoteList(hosts))}, items...)
	g.rules, g.summary = append(g.rules, block("credential "+draft.Quote(g.cloud+" "+label), items...)), append(g.summary, sentence)
}

func (g *cloudGrant) finish(sentences ...string) Grant {
	return Grant{Summary: printable(slices.Concat(g.summary, sentences)), HCL: strings.Join(g.rules, "\n\n")}
}

// hasProgram reports whether a program is installed where no sandbox could have planted it.
func (q *ForgeRequest) hasProgram(name string) bool {
	_, found := environ.LookPath(q.Environ, name)
	return found
}

// output runs a cloud's CLI in the user's home, and returns what it prints.
func (q *ForgeRequest) output(ctx context.Context, command ...string) (string, error) {
	value, err := q.Source(&policy.SecretSource{Command: command, Dir: q.Home}, true).Get(ctx)
	if err != nil {
		return "", err
	}
	return value.Reveal(), nil
}

// claudeVariable returns a variable as Claude Code sees it, whose own settings override the environment.
func (q *ForgeRequest) claudeVariable(name string) string {
	path := filepath.Join(cmp.Or(q.variable("CLAUDE_CONFIG_DIR"), filepath.Join(q.Home, ".claude")), "settings.json")
	raw, err := textfile.Read(path, secret.MaxSize)
	if err != nil || !filepath.IsAbs(path) || q.Planted(path) {
		return q.variable(name)
	}
	text, _ := textfile.Decode(raw)
	return cmp.Or(gjson.Get(text, "env."+name).String(), q.variable(name))
}

// checkIDs refuses a name that would change the meaning of the host or path that it is put in.
func checkIDs(what string, ids ...string) error {
	for _, id := range ids {
		if !policy.IsCloudID(id) {
			return fmt.Errorf("%.100q is not the name of %s", id, what)
		}
	}
	return nil
}

// cutBucket returns the bucket in an argument such as gs://NAME.
func cutBucket(argument, scheme string) (bucket string, isBucket bool, err error) {
	bucket, isBucket = strings.CutPrefix(argument, scheme+"://")
	if bucket = strings.TrimSuffix(bucket, "/"); isBucket && !policy.IsCloudID(bucket) {
		err = fmt.Errorf("%.100q is not a whole bucket, as in %s://NAME", argument, scheme)
	}
	return bucket, isBucket, err
}

// distinct returns the words in lower case, each once, in their order.
func distinct(words []string) (list []string) {
	seen := map[string]bool{}
	for _, word := range words {
		if word = strings.ToLower(word); !seen[word] {
			list, seen[word] = append(list, word), true
		}
	}
	return list
}
