package broker

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/format/kubeconfig"
	"github.com/postern/postern/internal/secret"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/lease"
	"github.com/postern/postern/policy"
)

// maxPluginLife is how long a plugin's answer is kept if it names no end.
const maxPluginLife = 24 * time.Hour

// An execPlugin sends the token or the client certificate that one of kubectl's credential plugins prints. It is its
// own supplier.
type execPlugin struct {
	defaults
	logins  lease.Lease[pluginLogin]
	retrier retrier[pluginLogin]
}

// A pluginLogin is one answer of a plugin.
type pluginLogin struct {
	token     secret.Value // It may be empty.
	handshake *Handshake   // It is nil if the plugin gave no certificate.
}

func (l pluginLogin) Equal(other pluginLogin) bool {
	return l.token.Equal(other.token) && l.handshake == other.handshake
}

func newExecPlugin(c *credential) injector {
	p := &execPlugin{defaults: defaults{c}}
	p.retrier = retrier[pluginLogin]{credential: c, supplier: p, rejects: isUnauthorized}
	p.logins.Logger = c.places.Logger.With("source", "exec_plugin")
	p.logins.Fetch = func() (pluginLogin, lease.Term, error) {
		login, life, err := p.run()
		if err != nil {
			return login, lease.For(failurePause), err
		}
		p.recordToken(audit.Issued, fmt.Sprintf("a log-in from the plugin, good for %v", life.Round(time.Second)))
		return login, lease.Expiring(life), nil
	}
	return p
}

func (p *execPlugin) Get(ctx context.Context) (pluginLogin, error) { return p.logins.Get(ctx) }
func (p *execPlugin) Drop(rejected pluginLogin)                    { p.logins.Drop(rejected.Equal) }

func (p *execPlugin) run() (login pluginLogin, life time.Duration, _ error) {
	request, err := kubeconfig.PluginRequest(p.ExecPlugin.APIVersion, p.ExecPlugin.ClusterInfo, p.TLS.Roots)
	if err != nil {
		return login, 0, err
	}
	// A new Source has nothing cached. As in kubectl, the plugin's own PATH does not choose the plugin.
	source := p.places.Source(&p.ExecPlugin.Command, true)
	program, found := environ.LookPath(source.Environ, source.Command[0])
	if !found {
		return login, 0, fmt.Errorf("%s was not found", source)
	}
	args, argsErr := p.read(p.ExecPlugin.Args)
	env, envErr := p.read(p.ExecPlugin.Env)
	if err := cmp.Or(argsErr, envErr); err != nil {
		return login, 0, err
	}
	source.Command = slices.Concat([]string{program}, source.Command[1:], args)
	source.Environ = slices.Concat(source.Environ, env, []string{request})
	printed, err := source.Get(context.Background())
	if err != nil {
		return login, 0, err
	}
	reply, err := kubeconfig.ParsePluginReply(printed.Reveal())
	if err != nil {
		return login, 0, fmt.Errorf("%s %w", source, err)
	}
	if login.token, life = secret.NewValue(reply.Token), maxPluginLife; !reply.Expires.IsZero() {
		life = min(life, time.Until(reply.Expires))
	}
	if reply.Certificate != "" {
		if login.handshake, err = p.handshakes.presenting(secret.NewValue(reply.Certificate), secret.NewValue(reply.Key)); err != nil {
			return login, 0, fmt.Errorf("the certificate from %s: %w", source, err)
		}
		life = min(life, time.Until(login.handshake.certificate.Leaf.NotAfter))
	}
	return login, life, nil
}

func (p *execPlugin) read(settings []policy.PluginSetting) (texts []string, _ error) {
	for _, s := range settings {
		if s.Source != nil {
			value, err := p.places.Source(s.Source, true).Get(context.Background())
			if err != nil {
				return nil, err
			}
			s.Text += value.Reveal()
		}
		texts = append(texts, s.Text)
	}
	return texts, nil
}

func (p *execPlugin) send(_ Use, r *http.Request, next http.RoundTripper) (*http.Response, error) {
	return p.retrier.send(r, func(r *http.Request, login pluginLogin) (*http.Response, error) {
		if delete(r.Header, "Authorization"); login.token.Reveal() != "" {
			p.broker.scrubList.add(p.credential, login.token, p.placeholder)
			r.Header.Set("Authorization", "Bearer "+login.token.Reveal())
		}
		return next.RoundTrip(withHandshake(r, login.handshake))
	})
}
