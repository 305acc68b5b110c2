package policy

import (
	"net/url"
	"time"

	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/policy/internal/hclfile"
)

const defaultApprovalTimeout = 2 * time.Minute

// Approver is the merged approver blocks. It says how a request for approval reaches the user.
type Approver struct {
	// Command is run in Dir for each request for approval. It is nil if URL is set.
	Command []string
	Dir     string
	// URL is a webhook that receives each request for approval, with Token as a bearer token if that is set.
	URL   string
	Token *SecretSource
	// At is where Command or URL is set.
	At Position

	Timeout time.Duration // Timeout is how long a request waits before it is refused.
	Silent  bool          // Silent turns off the desktop notification.
}

func (f *fileLoader) readApprover(b *hclfile.Block) {
	a := &f.policy.approver
	command, hook, token := b.Get("command"), b.Get("url"), b.Get("token")
	if command.Present() || hook.Present() {
		// One layer's token must not go to another layer's URL.
		*a = Approver{At: f.at(b.Line), Timeout: a.Timeout, Silent: a.Silent}
	}
	switch {
	case command.Present() && hook.Present():
		hook.Fail("an approver is a command or a url; keep one")
	case token.Present() && !hook.Present():
		token.Fail("token goes to the approver's url; add one, or remove this")
	case command.IsEmptyList():
		command.Fail(`command takes a program and its arguments, as in ["~/bin/approve", "--team", "ops"]`)
	case command.Present():
		call := hclfile.Call{Args: texts(command.RawList())}
		a.Command, a.Dir = f.commandLine(call, command.Line, f.dir()), f.dir()
	case hook.Present():
		a.URL, a.Token = readWebhook(hook), f.readOptionalSecret(token)
	}
	if v := b.Get("timeout"); v.Present() {
		d, ok := syntax.ParseDuration(v.Text())
		if a.Timeout = d; !ok {
			v.Fail(`timeout is a length of time, as in "30s" or "5m"`)
		}
	}
	if v := b.Get("notify"); v.Present() {
		a.Silent = !v.Bool()
	}
	b.Finish()
}

// readWebhook allows plain HTTP only for localhost, because whoever can forge the webhook's reply can
// approve.
func readWebhook(v hclfile.Value) string {
	text := v.Text()
	u, err := url.Parse(text)
	if err != nil || u.User != nil {
		v.Fail(`url takes a URL with no password in it; a key goes in token = env("NAME")`)
		return ""
	}
	t, err := ParseTarget(u.Host, 1)
	if text != "" && (err != nil || u.Scheme != "https" && (u.Scheme != "http" || !t.Host.IsLocalhost())) {
		v.Fail("url must start with https://, or with http://localhost")
	}
	return text
}
