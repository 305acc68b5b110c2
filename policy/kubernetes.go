package policy

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format/payload"
	"github.com/postern/postern/internal/util/glob"
	"github.com/postern/postern/internal/util/syntax"
	"github.com/postern/postern/policy/internal/hclfile"
)

// A kubernetesScope is one kubernetes block.
type kubernetesScope struct {
	verbs      []string
	resources  []payload.Resource // A Name may be "*". An empty Group stands for every group.
	paths      []glob.Glob        // paths holds the entries of resources that are no resource, such as /metrics.
	namespaces []glob.Glob        // namespaces is nil for all of them, and for what is in none.
	serverPath string
}

func (f *fileLoader) readKubernetesScope(r *Rule, b *hclfile.Block) kubernetesScope {
	var k kubernetesScope
	list := func(key, example string, defaults ...string) []hclfile.Item {
		v := b.Get(key)
		if v.IsEmptyList() {
			v.Fail(fmt.Sprintf("an empty list of %s can match nothing; leave it out, or write %[1]s = [%q]", key, example))
		}
		items := v.List()
		for _, text := range defaults {
			if !v.Present() {
				items = append(items, hclfile.Item{Text: text, Line: b.Line})
			}
		}
		return items
	}
	defaultVerbs := []string{payload.Get, payload.List, payload.Watch}
	if r.kind.restricts() {
		defaultVerbs = []string{"*"}
	}
	verbs, resources, namespaces := list("verbs", "get", defaultVerbs...), list("resources", "pods", "*"), list("namespaces", "shop")
	for _, item := range verbs {
		if k.verbs = append(k.verbs, item.Text); item.Text != "*" && !slices.Contains(payload.KubernetesVerbs(), item.Text) {
			f.Fail(item.Line, fmt.Sprintf("verbs can't have %q; %s", item.Text, aboutVerb(item.Text)))
		}
	}
	for _, item := range resources {
		if strings.HasPrefix(item.Text, "/") {
			k.paths = append(k.paths, glob.New(item.Text))
		} else if problem := aboutResource(item.Text); problem != "" {
			f.Fail(item.Line, fmt.Sprintf("%q: %s", item.Text, problem))
		} else {
			k.resources = append(k.resources, payload.ParseResource(item.Text))
		}
	}
	for _, item := range namespaces {
		if k.namespaces = append(k.namespaces, glob.New(item.Text)); !isKubernetesName(item.Text, "-*") {
			f.Fail(item.Line, fmt.Sprintf(`%q: a namespace has lower-case letters, digits and -, as in "shop" or "team-*"`, item.Text))
		}
	}
	r.describe("Kubernetes", verbs)
	r.describe("resources", resources)
	r.describe("namespaces", namespaces)

	serverPath := b.Get("server_path")
	if k.serverPath = strings.TrimRight(serverPath.Text(), "/"); k.serverPath != "" {
		r.summary += "; served at " + k.serverPath
	}
	found, _, err := payload.SplitKubernetesPath(k.serverPath + "/api/v1/pods")
	switch {
	case !b.Finish():
	case serverPath.Present() && r.kind.restricts():
		serverPath.Fail("a deny or ask rule finds the API at any path; remove server_path, or narrow the rule with paths")
	case err != nil || found != k.serverPath || strings.ContainsAny(found, "?#*"):
		serverPath.Fail(`server_path is the path in the server's URL, as in "/k8s/clusters/c-abc12", and can't itself be a path of the API`)
	}
	return k
}

func isKubernetesName(text, extra string) bool {
	return syntax.Alphanumeric(text, extra) && text == strings.ToLower(text)
}

func aboutVerb(text string) string {
	if subresource := map[string]string{"exec": "exec", "attach": "attach", "port-forward": "portforward", "portforward": "portforward"}[text]; subresource != "" {
		return fmt.Sprintf(`that is the verb "create" on the resource "pods/%s"`, subresource)
	}
	return hclfile.Suggest(text, payload.KubernetesVerbs())
}

// aboutResource says what is wrong with an entry of resources, if anything. kubectl takes singular and short names,
// but the API does not, and a deny rule with one would silently match nothing.
func aboutResource(text string) string {
	r := payload.ParseResource(text)
	plural := map[string]string{
		"ingress": "ingresses", "storageclass": "storageclasses", "ns": "namespaces", "ds": "daemonsets", "sts": "statefulsets", "rs": "replicasets",
		"crds": "customresourcedefinitions", "pvcs": "persistentvolumeclaims", "pvs": "persistentvolumes",
	}[r.Name]
	subresource := map[string]string{"logs": "log", "port-forward": "portforward", "tokens": "token"}[r.Subresource]
	switch {
	case r.String() != text || r.Name != "*" && !isKubernetesName(r.Name, "-") || !isKubernetesName(r.Group+r.Subresource, "-._") || r.Namespace != "":
		return `write a resource in lower case as NAME, NAME.GROUP or NAME/SUBRESOURCE, where only NAME can be *, as in "deployments.apps" or "pods/log"`
	case plural != "":
		return fmt.Sprintf("the API calls that %q", plural)
	case subresource != "":
		return fmt.Sprintf("the API calls that subresource %q", subresource)
	case r.Group == "" && r.Name != "*" && !strings.HasSuffix(r.Name, "s"):
		return `write the plural name that "kubectl api-resources" shows, and add its .GROUP if that does not end in s`
	}
	return ""
}

// kubernetesFor returns the blocks of a grant whose server q is for, or all of them if its path can't be read.
func (s *scope) kubernetesFor(q *Request) []kubernetesScope {
	server, segments, err := payload.SplitKubernetesPath(q.Path)
	return slices.DeleteFunc(slices.Clone(s.kubernetes), func(k kubernetesScope) bool {
		return err == nil && (segments != nil && server != k.serverPath || !strings.HasPrefix(q.Path+"/", k.serverPath+"/"))
	})
}

// leftOutOfKubernetes names the first operation that none of a grant's blocks allows, if any.
func leftOutOfKubernetes(blocks []kubernetesScope, path string, reading *payload.Reading) string {
	for _, o := range reading.Operations {
		r := payload.ParseResource(o.Name)
		allowedIn := func(namespaces func(kubernetesScope) bool) bool {
			return slices.ContainsFunc(blocks, func(k kubernetesScope) bool { return k.allows(o.Kind, r, path) && namespaces(k) })
		}
		switch {
		case isSelfReview(o.Kind, r):
		case allowedIn(func(k kubernetesScope) bool {
			return r.Name == "" || k.namespaces == nil || fitsAny(k.namespaces, r.Namespace)
		}):
		case o.Kind == payload.Impersonate:
			return "impersonating another user"
		case r.Name == "":
			return "this path, which is no resource"
		case r.Namespace == "" && allowedIn(func(kubernetesScope) bool { return true }):
			if isClusterScoped(r) {
				return o.String() + ", which are in no namespace"
			}
			return o.String() + " across the cluster, only in its namespaces"
		default:
			return o.String()
		}
	}
	return ""
}

// allows reports whether a grant's block allows an operation, whatever its namespace.
func (k kubernetesScope) allows(verb string, r payload.Resource, path string) bool {
	if verb == payload.Impersonate {
		return slices.Contains(k.verbs, verb)
	}
	hasVerb := slices.Contains(k.verbs, verb) || slices.Contains(k.verbs, "*")
	if path = strings.TrimPrefix(path, k.serverPath); r.Name == "" {
		return verb == payload.Get && isDiscovery(path) || hasVerb && fitsAny(k.paths, path)
	}
	return hasVerb && slices.ContainsFunc(k.resources, func(listed payload.Resource) bool {
		if listed.Group != "" && listed.Group != r.Group {
			return false
		} else if listed.Name != "*" {
			return listed.Name == r.Name && listed.Subresource == r.Subresource
		}
		return !holdsSecrets(r) && (listed.Subresource == r.Subresource || listed.Subresource == "" && isHarmlessPart(r))
	})
}

// holdsSecrets reports whether a resource must be named to be allowed. Many add-ons keep secrets in resources of their
// own, and their names usually say so.
func holdsSecrets(r payload.Resource) bool {
	switch r.Name + "." + r.Group {
	case "externalsecrets.external-secrets.io", "sealedsecrets.bitnami.com": // These have only references or ciphertext.
		return false
	case "oauthclients.oauth.openshift.io", "machineconfigs.machineconfiguration.openshift.io", "controllerconfigs.machineconfiguration.openshift.io",
		"collectionresources.clusterpedia.io": // The last returns objects of whichever kind its query names.
		return true
	}
	endsWith := func(ending string) bool { return strings.HasSuffix(r.Name, ending) }
	return r.Subresource == "secrets" || r.Group == "dex.coreos.com" ||
		slices.ContainsFunc([]string{"secrets", "tokens", "tokenrequests", "kubeconfigs", "credentials", "passwords", "accesskeys", "apikeys"}, endsWith)
}

// isHarmlessPart reports whether "*" covers a subresource. An unknown one may be a console or a proxy.
func isHarmlessPart(r payload.Resource) bool {
	return r.Subresource == "status" || r.Subresource == "scale" || r.Subresource == "log" && r.Name == "pods"
}

// isDiscovery reports whether a path that is no resource's tells a client what the server is and has.
func isDiscovery(path string) bool {
	first, rest, _ := strings.Cut(strings.Trim(path, "/"), "/")
	if first == "api" {
		return rest == "" || rest == "v1"
	}
	return first == "apis" && strings.Count(rest, "/") < 2 || slices.Contains([]string{"version", "openapi", "healthz", "livez", "readyz"}, first)
}

// isSelfReview reports whether a request asks who the user is or what they may do. That creates nothing.
func isSelfReview(verb string, r payload.Resource) bool {
	return verb == payload.Create && slices.Contains([]string{
		"selfsubjectreviews.authentication.k8s.io", "selfsubjectaccessreviews.authorization.k8s.io", "selfsubjectrulesreviews.authorization.k8s.io",
	}, r.String())
}

// restricts reports whether the block of a deny or ask rule applies to an operation, or to another that has the same
// effect.
func (k kubernetesScope) restricts(o payload.Operation, path string) bool {
	r := payload.ParseResource(o.Name)
	switch {
	case o.Kind == payload.Impersonate:
		return slices.Contains(k.verbs, o.Kind)
	case !slices.ContainsFunc(k.verbs, func(listed string) bool { return coversVerb(listed, o.Kind, r) }):
		return false
	case r.Name == "":
		return k.restrictsPath(path) || o.Kind != payload.Get && k.namespaces == nil && slices.Contains(k.resources, payload.Resource{Name: "*"})
	}
	spansNamespaces := r.Namespace == "" && slices.Contains([]string{payload.List, payload.Watch, payload.DeleteCollection}, o.Kind) && !isClusterScoped(r)
	return (k.namespaces == nil || spansNamespaces || fitsAny(k.namespaces, r.Namespace)) &&
		slices.ContainsFunc(k.resources, func(listed payload.Resource) bool {
			return (listed.Name == r.Name || listed.Name == "*" && !isSelfReview(o.Kind, r)) &&
				(listed.Group == "" || listed.Group == r.Group) && (listed.Subresource == "" || listed.Subresource == r.Subresource)
		})
}

// restrictsPath reports whether path is one of k.paths, below whichever path the server has.
func (k kubernetesScope) restrictsPath(path string) bool {
	path, _ = url.PathUnescape(strings.TrimSuffix(path, "/")) // Reading the request has checked it.
	return slices.ContainsFunc(k.paths, func(g glob.Glob) bool {
		anywhere := slices.Concat(glob.Glob{""}, g)
		return anywhere.Match(path) || anywhere.Match(path+"/")
	})
}

// coversVerb reports whether a restriction of one verb must also stop another. A list or a watch returns whole
// objects, a PUT creates some kinds of object if they are missing, and the server calls a WebSocket a get.
func coversVerb(listed, verb string, r payload.Resource) bool {
	if verb == payload.Create && (listed == payload.Delete && r.Subresource == "eviction" ||
		listed == payload.Get && slices.Contains([]string{"exec", "attach", "portforward", "proxy"}, r.Subresource)) {
		return true
	}
	return listed == "*" || listed == verb || slices.Contains(map[string][]string{
		payload.Get:    {payload.List, payload.Watch},
		payload.List:   {payload.Watch},
		payload.Create: {payload.Update},
		payload.Update: {payload.Patch},
		payload.Patch:  {payload.Update},
		payload.Delete: {payload.DeleteCollection},
	}[listed], verb)
}

// isClusterScoped knows the common built-in resources that are in no namespace. Any other may be in one.
func isClusterScoped(r payload.Resource) bool {
	return slices.Contains([]string{
		"nodes", "nodes.metrics.k8s.io", "namespaces", "persistentvolumes", "storageclasses.storage.k8s.io", "ingressclasses.networking.k8s.io",
		"clusterroles.rbac.authorization.k8s.io", "clusterrolebindings.rbac.authorization.k8s.io", "priorityclasses.scheduling.k8s.io",
		"customresourcedefinitions.apiextensions.k8s.io", "apiservices.apiregistration.k8s.io",
	}, r.String())
}

// bodyUnknown reports whether nothing has been said of q's body. A reading in Kubernetes comes from the URL.
func (q *Request) bodyUnknown() bool {
	return q.Content == nil || q.Content.in(payload.Kubernetes) != nil && q.Content.in(payload.Git) == nil
}
