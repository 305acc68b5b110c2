package payload

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// These are the verbs of Kubernetes.
const (
	Get              = "get"
	List             = "list"
	Watch            = "watch"
	Create           = "create"
	Update           = "update"
	Patch            = "patch"
	Delete           = "delete"
	DeleteCollection = "deletecollection"
	Impersonate      = "impersonate"
)

// KubernetesVerbs lists the verbs.
func KubernetesVerbs() []string {
	return []string{Get, List, Watch, Create, Update, Patch, Delete, DeleteCollection, Impersonate}
}

// maxKubernetesURL bounds the path, and likewise the query.
const maxKubernetesURL = 64 << 10

// A Resource is what a request to an API server is about. The zero Resource stands for a path that is no resource's,
// such as /version.
type Resource struct {
	Name, Group, Subresource string // Group is empty for the core group.
	Namespace                string // Namespace is empty for the whole cluster.
}

// String spells the resource as in "deployments.apps/scale in shop".
func (r Resource) String() string {
	after := func(mark, part string) string {
		if part == "" {
			return ""
		}
		return mark + part
	}
	return r.Name + after(".", r.Group) + after("/", r.Subresource) + after(" in ", r.Namespace)
}

// ParseResource undoes Resource.String. It reads the Name of an Operation in the protocol Kubernetes.
func ParseResource(text string) (r Resource) {
	text, r.Namespace, _ = strings.Cut(text, " in ")
	text, r.Subresource, _ = strings.Cut(text, "/")
	r.Name, r.Group, _ = strings.Cut(text, ".")
	return r
}

// isPlain reports whether each part is a name that Kubernetes could have, so that String is unambiguous, and a server
// that ignores case can't take it for another.
func (r Resource) isPlain() bool {
	all := r.Name + r.Group + r.Subresource + r.Namespace
	return isWord(r.Name, "-") && isWord(all, "-._") && all == strings.ToLower(all)
}

// SplitKubernetesPath splits the path of a request for a resource into the server's own path, which is empty unless a
// front end such as Rancher serves the API, and the decoded segments from "api" or "apis" on. For any other path,
// segments is nil.
func SplitKubernetesPath(path string) (server string, segments []string, _ error) {
	if len(path) > maxKubernetesURL {
		return "", nil, fmt.Errorf("its path is longer than %d KiB", maxKubernetesURL>>10)
	} else if path == "/" {
		return "", nil, nil
	}
	written := strings.Split(strings.TrimSuffix(path, "/"), "/")[1:]
	for _, segment := range written {
		decoded, err := url.PathUnescape(segment)
		if err != nil || decoded == "" || decoded == "." || decoded == ".." ||
			strings.ContainsFunc(decoded, func(r rune) bool { return r < ' ' || strings.ContainsRune(`/\%;`, r) }) {
			return "", nil, errors.New("servers may disagree about where the parts of its path end")
		}
		segments = append(segments, decoded)
	}
	for i, segment := range segments {
		// Only the core group is below /api, and a front end's own path may have that word in it.
		if rest := segments[i+1:]; segment == "apis" && len(rest) > 2 || segment == "api" && len(rest) > 1 && rest[0] == "v1" {
			return strings.Join(slices.Insert(written[:i], 0, ""), "/"), segments[i:], nil
		}
	}
	return "", nil, nil
}

// readKubernetes reads q as the API server's RequestInfoFactory does. It differs where the server's verb would hide
// what a request can do: see verbOn, and the apply patch and the /proxy/ prefix below.
func (q Request) readKubernetes(r *Reading) error {
	verb := map[string]string{
		http.MethodGet: Get, http.MethodHead: Get, http.MethodPost: Create, http.MethodPut: Update, http.MethodPatch: Patch, http.MethodDelete: Delete,
	}[q.Method]
	_, segments, err := SplitKubernetesPath(q.Path)
	switch {
	case err != nil:
		return err
	case len(q.Query) > maxKubernetesURL:
		return fmt.Errorf("its query is longer than %d KiB", maxKubernetesURL>>10)
	case verb == "":
		return fmt.Errorf("Kubernetes has no verb for %.32s", q.Method) //nolint:staticcheck // It is a name.
	case q.headerHas("Sec-Websocket-Protocol", "bearer.authorization.k8s.io"):
		return errors.New("it has a token among its WebSocket subprotocols; send the placeholder in the Authorization header")
	}
	var resource Resource
	if segments != nil {
		// For any other path, kubectl prints a refusal in plain text, but only "unknown" for a Status.
		r.refuser = refuseKubernetes
		if verb, resource, err = q.readResource(verb, segments); err != nil {
			return err
		} else if r.Args, err = q.kubectlArgs(verb, resource); err != nil {
			return err
		}
	}
	err = r.add(verb, resource.String())
	if verb == Patch && q.headerHas("Content-Type", "apply-patch") {
		err = cmp.Or(err, r.add(Create, resource.String())) // Server-side apply creates an object that is missing.
	}
	for name := range q.Header {
		// The server believes X-Remote-User from a client whose certificate is a front proxy's.
		if name = loosely(name); strings.HasPrefix(name, Impersonate) || strings.HasPrefix(name, "xremote") {
			return cmp.Or(err, r.add(Impersonate, ""))
		}
	}
	return err
}

func (q Request) headerHas(name, text string) bool {
	return strings.Contains(strings.ToLower(strings.Join(q.Header[name], ",")), text)
}

// readResource takes the verb that the method stands for, and the segments from SplitKubernetesPath.
func (q Request) readResource(verb string, segments []string) (_ string, r Resource, err error) {
	parts := segments[2:]
	if segments[0] == "apis" {
		r.Group, parts = segments[1], segments[3:]
	}
	prefix := ""
	if parts[0] == Watch || parts[0] == "proxy" {
		if prefix, parts = parts[0], parts[1:]; len(parts) == 0 || prefix == Watch && verb != Get {
			return "", r, fmt.Errorf("it is no request that the API has below /%s/", prefix)
		}
	}
	if parts[0] == "namespaces" && len(parts) > 1 {
		if r.Namespace = parts[1]; len(parts) > 2 && parts[2] != "status" && parts[2] != "finalize" {
			parts = parts[2:]
		}
	}
	if r.Name = parts[0]; prefix == "proxy" {
		r.Subresource = prefix // This is the old spelling of that subresource.
	} else if len(parts) > 2 {
		r.Subresource = parts[2]
	}
	if !r.isPlain() {
		return "", r, errors.New("its resource or namespace has a name that Kubernetes does not allow")
	} else if prefix == Watch {
		verb = Watch
	}
	verb, err = q.verbOn(r, verb, len(parts) == 1 && prefix == "")
	return verb, r, err
}

// verbOn returns the verb of a request for one object or for a whole collection.
func (q Request) verbOn(r Resource, verb string, isCollection bool) (string, error) {
	switch {
	case r.Subresource == "exec", r.Subresource == "attach", r.Subresource == "portforward",
		r.Subresource != "" && r.Subresource != "log" && q.headerHas("Upgrade", "websocket"),
		r.Subresource != "" && q.headerHas("Upgrade", "spdy"):
		return Create, nil // A stream that carries input is no read, although a WebSocket begins with a GET.
	case isCollection && verb == Delete:
		return DeleteCollection, nil
	case !isCollection || verb != Get:
		return verb, nil
	}
	query, err := url.ParseQuery(q.Query)
	switch values := query[Watch]; {
	case err != nil || len(values) > 1:
		return "", errors.New("servers may disagree about whether its query asks for a watch")
	case !isOn(values):
		return List, nil
	}
	return Watch, nil
}

// kubectlArgs returns, as kubectl's arguments, what the query says that an exec runs or a deletion selects. The server
// takes the first of a repeated parameter, apart from command.
func (q Request) kubectlArgs(verb string, r Resource) (args []string, _ error) {
	isStream := r.Subresource == "exec" || r.Subresource == "attach"
	if !isStream && verb != DeleteCollection {
		return nil, nil
	}
	query, err := url.ParseQuery(q.Query)
	if err != nil {
		return nil, errors.New("servers may disagree about where the parameters of its query end")
	}
	add := func(flag, parameter string) {
		if value := query.Get(parameter); value != "" {
			args = append(args, flag+"="+value)
		}
	}
	if !isStream {
		add("--selector", "labelSelector")
		if add("--field-selector", "fieldSelector"); args == nil {
			args = []string{"--all"}
		}
		return args, nil
	}
	if add("--container", "container"); isOn(query["stdin"]) {
		args = append(args, "--stdin")
	}
	if r.Subresource == "exec" {
		args = append(append(args, "--"), query["command"]...)
	}
	return args, nil
}

// isOn reads the values of a parameter as the server reads a boolean.
func isOn(values []string) bool {
	return values != nil && values[0] != "0" && !strings.EqualFold(values[0], "false")
}

// describedKubernetes is describedOperation for Kubernetes.
func describedKubernetes(verb, name string) bool {
	r := ParseResource(name)
	return slices.Contains(KubernetesVerbs(), verb) && (name == "" || r.isPlain() && r.String() == name)
}

func refuseKubernetes(_, text string) Refusal {
	type status struct {
		Kind       string   `json:"kind"`
		APIVersion string   `json:"apiVersion"`
		Metadata   struct{} `json:"metadata"`
		Status     string   `json:"status"`
		Reason     string   `json:"reason"`
		problem
	}
	return inJSON("application/json", status{Kind: "Status", APIVersion: "v1", Status: "Failure", Reason: "Forbidden", problem: problem{http.StatusForbidden, text}})
}
