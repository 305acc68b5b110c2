package lend

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/explain/draft"
	"github.com/postern/postern/internal/format/kubeconfig"
	"github.com/postern/postern/internal/format/redact"
	"github.com/postern/postern/internal/format/secretkey"
	"github.com/postern/postern/internal/util/environ"
	"github.com/postern/postern/internal/util/fspath"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

const kubernetesLabel = "kubernetes "

// A KubernetesRequest is a context of the user's kubeconfig that they ask to lend.
type KubernetesRequest struct {
	Context       string
	Namespaces    []string // The default is the context's.
	AllNamespaces bool
}

// LentContexts returns the contexts that Kubernetes has lent.
func LentContexts(pol *policy.Policy) (names []string) {
	for _, c := range pol.Credentials() {
		if name, ok := strings.CutPrefix(c.Name, kubernetesLabel); ok {
			names = append(names, name)
		}
	}
	return names
}

// CurrentContext returns the context that kubectl uses by default.
func CurrentContext(q *ForgeRequest) (string, error) {
	config, err := q.readKubeconfig()
	if err == nil && config.CurrentContext == "" {
		err = noSuchContext(config, "your kubeconfig has no current context")
	}
	return config.CurrentContext, err
}

func noSuchContext(config kubeconfig.Config, problem string) error {
	var names []string
	for _, e := range config.Contexts {
		names = append(names, e.Name)
	}
	if names == nil {
		return errors.New("there is no context in KUBECONFIG or ~/.kube/config; get kubectl to work outside the sandbox first\n" +
			"  for k3s, set KUBECONFIG=/etc/rancher/k3s/k3s.yaml")
	}
	return fmt.Errorf("%s; give --context with one of %s", problem, textfile.Printable(strings.Join(names, ", ")))
}

// readKubeconfig merges the files that kubectl would. It refuses one that a sandbox could have written, which would
// choose the program to run, or the server that gets another file's token.
func (q *ForgeRequest) readKubeconfig() (config kubeconfig.Config, _ error) {
	for _, path := range filepath.SplitList(cmp.Or(q.variable("KUBECONFIG"), filepath.Join(q.Home, ".kube", "config"))) {
		if path == "" {
			continue
		}
		path, err := filepath.Abs(path)
		if err != nil {
			return config, err
		}
		raw, err := textfile.Read(path, kubeconfig.MaxSize)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if planted := q.checkNotPlanted(path); planted != nil {
			return config, planted
		} else if err == nil {
			err = config.Add(path, raw)
		}
		if err != nil {
			return config, fmt.Errorf("can't read %s: %w", fspath.Abbreviate(path, q.Home), err)
		}
	}
	return config, nil
}

// Kubernetes lends a context for reading. Of q it uses only what describes the user's machine.
func Kubernetes(ctx context.Context, q *ForgeRequest, r KubernetesRequest) (Grant, error) {
	config, err := q.readKubeconfig()
	if err != nil {
		return Grant{}, err
	}
	named, found := kubeconfig.Find(config.Contexts, r.Context)
	if !found {
		return Grant{}, noSuchContext(config, fmt.Sprintf("your kubeconfig has no context %q", r.Context))
	}
	cluster, hasCluster := kubeconfig.Find(config.Clusters, named.Context.Cluster)
	user, hasUser := kubeconfig.Find(config.Users, named.Context.User)
	if !hasCluster || !hasUser {
		return Grant{}, fmt.Errorf("your kubeconfig lacks the cluster %q or the user %q of the context %q", named.Context.Cluster, named.Context.User, r.Context)
	}
	l := &kubernetesLoan{ForgeRequest: q}
	if err := cmp.Or(l.addCluster(ctx, cluster), l.addUser(ctx, user, cluster.Cluster)); err != nil {
		return Grant{}, fmt.Errorf("can't lend the context %q: %w", r.Context, err)
	}

	namespace, where := cmp.Or(named.Context.Namespace, "default"), "every namespace"
	limits := [][2]string{{"verbs", `["get", "list", "watch"]`}, {"resources", `["*"]`}}
	if !r.AllNamespaces {
		if r.Namespaces == nil {
			r.Namespaces = []string{namespace}
		} else if first := r.Namespaces[0]; !slices.Contains(r.Namespaces, namespace) && !strings.Contains(first, "*") {
			namespace = first
		}
		limits, where = append(limits, [2]string{"namespaces", draft.QuoteList(r.Namespaces)}), "the namespace "+strings.Join(r.Namespaces, " and ")
	}
	scope := func(limits ...[2]string) string {
		if l.serverPath != "" {
			limits = append(limits, [2]string{"server_path", draft.Quote(l.serverPath)})
		}
		return alignedBlock("kubernetes", limits, "")
	}
	scopes := []string{scope(limits...)}
	if !r.AllNamespaces {
		scopes = append(scopes, scope([2]string{"verbs", `["list"]`}, [2]string{"resources", `["namespaces"]`}))
		l.summary = slices.Insert(l.summary, 0, "It can list the cluster's namespaces, but not look into the others. For those and the nodes, give --all-namespaces.")
	}
	inside := kubeconfig.Config{
		CurrentContext: r.Context,
		Contexts:       []kubeconfig.Entry{{Name: r.Context, Context: kubeconfig.Context{Cluster: r.Context, User: r.Context, Namespace: namespace}}},
		Clusters:       []kubeconfig.Entry{{Name: r.Context, Cluster: kubeconfig.Cluster{Server: l.server}}},
		Users:          []kubeconfig.Entry{{Name: r.Context, User: kubeconfig.User{Token: policy.PlaceholderMark}}},
	}
	files := block("files =", key(`"~/.kube/config"`, heredoc("YAML", string(inside.Bytes()))))
	summary := slices.Concat([]string{
		fmt.Sprintf("The sandbox can get, list and watch resources, and read logs, in %s of %s at %s.", where, r.Context, l.server),
		"It can't change anything or read secrets, and gets no exec, attach, port-forward, proxy, token or impersonation.",
	}, l.summary)
	if slices.ContainsFunc(LentContexts(q.Policy), func(name string) bool { return name != r.Context }) {
		summary = append(summary, "Other contexts are lent too. Inside, kubectl --context chooses among them.")
	}
	inner := strings.Join(slices.Concat(scopes, l.blocks, []string{files + "\n"}), "")
	return Grant{Summary: printable(summary), HCL: alignedBlock("credential "+draft.Quote(kubernetesLabel+r.Context), l.settings, inner)}, nil
}

// heredoc returns text as an HCL value. It falls back on quotes for text that a heredoc would change.
func heredoc(mark, text string) string {
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line == mark || strings.Contains(line, "${") || strings.Contains(line, "%{") || textfile.Printable(line) != line {
			return draft.Quote(text)
		}
	}
	return "<<-" + mark + "\n  " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n  ") + "\n" + mark
}

// A kubernetesLoan is the grant of a context while it is being made.
type kubernetesLoan struct {
	*ForgeRequest
	server, serverPath string
	settings           [][2]string
	blocks, summary    []string // Each of blocks ends with a newline.
}

// pathIn resolves a path that an entry has.
func pathIn(e kubeconfig.Entry, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(e.File), path)
}

func (l *kubernetesLoan) addCluster(ctx context.Context, e kubeconfig.Entry) error {
	c := e.Cluster
	u, err := url.Parse(c.Server)
	switch {
	case err != nil || u.Scheme != "https" || u.User != nil:
		return errors.New("its server is not an https URL, and postern sends a log-in only over TLS")
	case c.Insecure:
		return errors.New("it has insecure-skip-tls-verify, and postern sends a log-in only to a server that it has verified\n" +
			"  give the cluster its certificate-authority instead, and if need be a tls-server-name")
	}
	target, err := policy.ParseTarget(u.Host, 443)
	if err != nil {
		return fmt.Errorf("its server: %w", err)
	}
	if l.standsForLoopback(ctx, target.Host) {
		c.ServerName = cmp.Or(c.ServerName, target.Host.String())
		target.Host, _ = policy.ParseHost("127.0.0.1")
	}
	l.serverPath = strings.TrimRight(u.EscapedPath(), "/")
	l.server, l.settings = urlOf(target)+l.serverPath, l.serverSettings(ctx, target, c.ServerName)
	if c.ProxyURL != "" {
		l.summary = append(l.summary, "The cluster's proxy-url is not used. If the server can't be reached without it, name the proxy in an upstream block.")
	}
	// The CA is copied, because a policy that names a missing file stops every run, and clusters get deleted.
	roots, err := base64.StdEncoding.DecodeString(c.CAData)
	if c.CAData == "" && c.CAFile != "" {
		if err = l.checkNotPlanted(pathIn(e, c.CAFile)); err == nil {
			roots, err = textfile.Read(pathIn(e, c.CAFile), kubeconfig.MaxSize)
		}
	}
	certificates := policy.CertificatesIn(roots)
	switch {
	case err != nil:
		return fmt.Errorf("its certificate-authority: %w", err)
	case certificates != "":
		l.blocks = append(l.blocks, key("ca_pem", heredoc("PEM", certificates))+"\n")
	case c.CAData != "" || c.CAFile != "":
		return errors.New("its certificate-authority holds no certificate")
	}
	return nil
}

// standsForLoopback reports whether a host is another way to write the loopback: k3d's 0.0.0.0, or a name for it such as
// Docker Desktop's kubernetes.docker.internal.
func (l *kubernetesLoan) standsForLoopback(ctx context.Context, host policy.Host) bool {
	if host.Addr().IsValid() || host.IsLocalhost() {
		return host.Addr().IsUnspecified()
	}
	return slices.ContainsFunc(l.Resolve(ctx, host.String()), func(addr netip.Addr) bool { return addr.Unmap().String() == "127.0.0.1" })
}

func (l *kubernetesLoan) addUser(ctx context.Context, e kubeconfig.Entry, cluster kubeconfig.Cluster) error {
	u := e.User
	if u.As != "" || u.AsUID != "" || u.AsGroups != nil {
		return errors.New("its user impersonates another, and without that the sandbox could have other rights than you do; lend a context that does not")
	}
	// The secrets stay where kubectl keeps them, so that postern follows when they are renewed.
	inline := func(field, ending string) policy.SecretSource {
		return policy.SecretSource{File: e.File, Key: secretkey.Pointer("users", "name="+e.Name, "user", field) + ending}
	}
	either := func(data, field, file string) policy.SecretSource {
		if data != "" || file == "" {
			return inline(field, secretkey.Base64)
		}
		return policy.SecretSource{File: pathIn(e, file)}
	}
	hasCertificate, hasToken := u.CertificateData != "" || u.CertificateFile != "", u.Token != "" || u.TokenFile != ""
	if hasCertificate {
		settings, who, err := l.certificateSettings(ctx, either(u.CertificateData, "client-certificate-data", u.CertificateFile), either(u.KeyData, "client-key-data", u.KeyFile))
		if err != nil {
			return err
		}
		l.settings, l.summary = append(l.settings, settings...), append(l.summary, "postern logs in with "+who+". Its key stays outside.")
	}
	switch {
	case hasToken:
		source := inline("token", "")
		if u.TokenFile != "" {
			source = policy.SecretSource{File: pathIn(e, u.TokenFile)}
		}
		_, call, err := l.readSecretFile(ctx, source)
		l.settings = append(l.settings, [2]string{"secret", call})
		l.summary = append(l.summary, fmt.Sprintf("postern logs in with the token of %s in %s, which stays outside.", e.Name, fspath.Abbreviate(source.File, l.Home)))
		return err
	case hasCertificate:
		return nil // kubectl runs no plugin for a user who has either.
	case u.Exec != nil:
		return l.addPlugin(e, cluster)
	}
	return errors.New("its user has no token, client certificate or exec plugin; a password or an auth-provider can't be lent")
}

func (l *kubernetesLoan) addPlugin(e kubeconfig.Entry, cluster kubeconfig.Cluster) error {
	plugin := e.User.Exec
	name := plugin.Command
	if strings.ContainsRune(filepath.ToSlash(name), '/') {
		name = pathIn(e, name)
	}
	program, found := environ.LookPath(l.Environ, name)
	if !found {
		return fmt.Errorf("its plugin %q is not installed outside the workspace", name)
	} else if plugin.InteractiveMode == "Always" {
		return fmt.Errorf("its plugin %q always needs a terminal, and postern runs it without one", name)
	}
	// What may be a secret stays in the kubeconfig, and the policy says where.
	reference := func(path ...string) string {
		pointer := secretkey.Pointer(append([]string{"users", "name=" + e.Name, "user", "exec"}, path...)...)
		return l.fileCall(policy.SecretSource{File: e.File, Key: pointer})
	}
	whole, words := append([]string{name}, plugin.Args...), slices.Clone(plugin.Args)
	command, shown := []string{name}, redact.Command(whole)
	var args, variables []string
	for i, arg := range plugin.Args {
		switch {
		case len(shown) != len(whole) || shown[i+1] != arg:
			args = append(args, reference("args", strconv.Itoa(i)))
		case args != nil:
			args = append(args, draft.Quote(arg))
		default:
			command = append(command, arg)
		}
	}
	for _, v := range plugin.Env {
		value := reference("env", "name="+v.Name, "value")
		if isPublicSetting(v.Name, v.Value) {
			value = draft.Quote(v.Value)
		}
		variables, words = append(variables, key(draft.Quote(v.Name), value)), append(words, v.Value)
	}
	for _, word := range append(words, program) {
		for path := range strings.FieldsFuncSeq(word, func(r rune) bool { return r == '=' || r == filepath.ListSeparator }) {
			if filepath.IsAbs(path) && !strings.HasPrefix(path, "//") {
				if err := l.checkNotPlanted(path); err != nil {
					return fmt.Errorf("its plugin runs outside the sandbox, and %w", err)
				}
			}
		}
	}
	settings := [][2]string{{"command", "command(" + draft.QuoteList(command) + ")"}, {"api_version", draft.Quote(plugin.APIVersion)}}
	if args != nil {
		settings = slices.Insert(settings, 1, [2]string{"args", "[" + strings.Join(args, ", ") + "]"})
	}
	if variables != nil {
		settings = append(settings, [2]string{"env", "{ " + strings.Join(variables, ", ") + " }"})
	}
	if plugin.ProvideClusterInfo {
		info, err := cluster.Info()
		if err != nil {
			return err
		}
		settings = append(settings, [2]string{"cluster_info", draft.Quote(info)})
	}
	l.blocks = slices.Insert(l.blocks, 0, alignedBlock("exec_plugin", settings, ""))
	l.summary = append(l.summary, "To log in, postern runs this outside, and keeps what it prints: "+strings.Join(shown, " "))
	return nil
}

// isPublicSetting reports whether a plugin's variable is known to be no secret. Every run checks a path that the policy
// has, in case a sandbox can now write there. A secret in base64 may begin with a slash too, so the path must exist.
func isPublicSetting(name, value string) bool {
	exists := func(path string) bool {
		_, err := os.Stat(path)
		return err == nil && filepath.IsAbs(path)
	}
	return textfile.Trim(value) == "" || slices.ContainsFunc(filepath.SplitList(value), exists) ||
		slices.Contains([]string{"AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_STS_REGIONAL_ENDPOINTS"}, name)
}
