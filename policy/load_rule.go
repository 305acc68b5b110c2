package policy

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy/internal/hclfile"
	"github.com/postern/postern/policy/internal/urlpath"
)

func newRule(kind ruleKind, name string, at Position) *Rule {
	r := &Rule{kind: kind, id: string(kind) + "." + name, position: at}
	r.hosts.broad = kind.restricts()
	r.except.broad = !kind.restricts()
	return r
}

func (f *fileLoader) readRule(kind ruleKind, b *hclfile.Block) *Rule {
	r := newRule(kind, b.Label, f.at(b.Line))
	if s := cmp.Or(f.bundle, f.expiresWith); s != nil {
		r.bundle = s.Name
	}
	named := f.readHosts(r, b)
	f.readMethods(r, b.Get("methods"))
	f.readPaths(r, b)
	f.readScope(r, b)
	f.readMatchers(r, b)
	f.readExpiry(r, b.Get("expires"))
	f.readRuleMode(r, b.Get("mode"))
	r.reason = r.restrictionMessage(b.Get("reason").Text())
	if !kind.restricts() {
		readWebSocket(r, b.Get("websocket"))
		readRate(r, b.Get("rate"))
		addresses := b.Get("addresses").List()
		r.addresses = f.readPrefixes(addresses)
		r.describe("may resolve to", addresses)
		if r.redirects = b.Get("follow_redirects").Bool(); r.redirects {
			r.summary += "; a redirect from there may be followed, with no secret"
		}
	}
	finish := func() {}
	switch kind {
	case kindAllow:
		readWidens(r, b.Get("credentials"))
		readTransport(r, b)
		f.readApproves(r, b.Get("approves"))
	case kindCredential:
		finish = f.readCredential(r, b)
	case kindAsk, kindDeny, kindQuiet:
	}
	// Report a missing key only if no key is misspelled, since that would be the real cause.
	if b.Finish() {
		if !named {
			b.Fail(r.id + ` names no host, so it can match nothing; add hosts = ["example.com"]`)
		}
		finish()
	}
	return r
}

// restrictionMessage returns the message of a deny or ask rule's decisions, and "" for any other rule.
func (r *Rule) restrictionMessage(reason string) string {
	var verb string
	switch {
	case r.kind == kindDeny && r.monitored:
		verb = "would forbid it"
	case r.kind == kindDeny:
		verb = "forbids it"
	case r.kind == kindAsk && r.monitored:
		verb = "would want approval"
	case r.kind == kindAsk:
		verb = "wants approval"
	default:
		return ""
	}
	if reason != "" {
		verb += ": " + strings.Join(strings.Fields(reason), " ")
	}
	return r.id + " " + verb
}

// readHosts reads hosts, hosts_file and except, and reports whether the block names any host.
func (f *fileLoader) readHosts(r *Rule, b *hclfile.Block) bool {
	hosts, lists := b.Get("hosts"), b.Get("hosts_file")
	for _, item := range hosts.List() {
		if err := f.addHost(r, item.Text, f.at(item.Line)); err != nil {
			f.Fail(item.Line, aboutEntry(item.Text, err))
		}
		r.written = append(r.written, item.Text)
	}
	for _, item := range lists.List() {
		f.readList(r, item)
	}

	except := b.Get("except").List()
	for _, item := range except {
		e, err := parseEntry(item.Text, allPorts)
		if err != nil {
			f.Fail(item.Line, aboutEntry(item.Text, err))
			continue
		}
		r.except.add(e)
		// A typo here would leave a host allowed. With a hosts_file it is only a warning, since lists change.
		if message := fmt.Sprintf("%q is not among this rule's hosts, so it excepts nothing", item.Text); r.mayOverlap(e) {
			continue
		} else if lists.Present() {
			f.warn(f.at(item.Line), message)
		} else {
			f.Fail(item.Line, message)
		}
	}
	r.writtenExcept = texts(except)
	r.describe("except", except)
	return hosts.Present() && !hosts.IsEmptyList() || lists.Present() && !lists.IsEmptyList()
}

// readList adds the entries of a hosts_file.
func (f *fileLoader) readList(r *Rule, item hclfile.Item) {
	path, text, ok := f.readNamed(item, maxListSize)
	if !ok {
		return
	}
	at := Position{Layer: f.doc.Layer, Path: path, File: f.show(path)}
	r.lists = append(r.lists, text)
	r.hosts.reserve(min(strings.Count(text, "\n")+1, len(text)/len("a.bc\n")))
	var mistakes []hclfile.Mistake
	isList, empty := false, true
	for number, line := range listed(text) {
		at.Line, empty = number, false
		if err := f.addHost(r, line, at); err != nil {
			mistakes = append(mistakes, hclfile.Mistake{Line: at.Line, Message: err.Error()})
		} else {
			isList = isList || strings.Contains(line, ".")
		}
	}
	if !isList {
		// Don't quote the file: an untrusted policy could name a key file here to get it printed.
		text = ""
	}
	for _, m := range mistakes {
		at.Line = m.Line
		f.report(at, m.Message, text)
	}
	if empty {
		f.warn(f.at(item.Line), at.File+" lists no host")
	}
}

// listed yields the entries of a hosts_file, each with the number of its line.
func listed(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		number := 0
		for line := range strings.SplitSeq(text, "\n") {
			number++
			line, _, _ = strings.Cut(line, "#")
			if line = textfile.Trim(line); line != "" && !yield(number, line) {
				return
			}
		}
	}
}

// aboutEntry returns a message about a bad entry. It leaves out any text before an @, which may be a
// password.
func aboutEntry(text string, err error) string {
	return fmt.Sprintf("%.100q: %v", text[strings.LastIndexByte(text, '@')+1:], err)
}

func (l *loader) addHost(r *Rule, text string, at Position) error {
	unwritten := webPorts
	if r.kind.restricts() {
		unwritten = allPorts
	}
	e, err := parseEntry(text, unwritten)
	if err != nil {
		return err
	}
	if r.kind == kindCredential && (e.spansOwners() || e.form == formAddress && !e.prefix().IsSingleIP()) {
		return errors.New("it would send the secret to hosts that anyone can own; name the service's own hosts")
	}
	if r.kind == kindAllow && e.spansOwners() {
		l.warn(at, fmt.Sprintf("%q matches hosts that anyone can own, so data can be sent to anyone", text))
	}
	r.hosts.add(e)
	return nil
}

var (
	commonMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "QUERY"}
	webDAVMethods = []string{"PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH", "PURGE"}
)

func isKnownMethod(method string) bool {
	return slices.Contains(commonMethods, method) || slices.Contains(webDAVMethods, method)
}

// misspeltMethod returns a hint if method is close to a common one, and otherwise "".
func misspeltMethod(method string) string {
	if isKnownMethod(method) {
		return ""
	} else if hint := hclfile.Suggest(method, commonMethods); strings.HasSuffix(hint, "?") {
		return hint
	}
	return ""
}

func (f *fileLoader) readMethods(r *Rule, v hclfile.Value) {
	if v.IsEmptyList() {
		v.Fail("an empty list of methods can match nothing; leave it out for every method")
	}
	items := v.List()
	for _, item := range items {
		method := strings.ToUpper(item.Text)
		switch {
		case method == "*":
			f.Fail(item.Line, "leave methods out for every method")
		case method == "CONNECT":
			f.Fail(item.Line, "methods are those of the requests inside a connection; CONNECT is never one")
		case !httpguts.ValidHeaderFieldName(method):
			f.Fail(item.Line, fmt.Sprintf("%q is not one HTTP method; give each its own entry", item.Text))
		case !isKnownMethod(method):
			// A typo here would silently disable a deny rule.
			if hint := misspeltMethod(method); hint != "" {
				f.Fail(item.Line, fmt.Sprintf("%q is not an HTTP method; %s", item.Text, hint))
			} else {
				f.warn(f.at(item.Line), fmt.Sprintf("%q is not a well-known HTTP method", item.Text))
			}
		}
		r.methods = append(r.methods, method)
	}
	r.describe("methods", items)
}

// readWebSocket reads whether a grant allows WebSocket upgrades. By default a grant with methods does not,
// because a WebSocket's messages can do what any method can.
func readWebSocket(r *Rule, v hclfile.Value) {
	switch wanted := v.Bool(); {
	case !v.Present():
		r.noWebSocket = len(r.methods) > 0
	case !wanted:
		r.noWebSocket = true
		r.summary += "; no WebSocket"
	case r.scope != nil:
		v.Fail("a git, graphql or mcp block can't check a WebSocket's messages; allow the WebSocket in a rule of its own")
	case !r.matchesMethod("GET"):
		v.Fail(`a WebSocket begins with a GET; add "GET" to methods`)
	default:
		r.summary += "; WebSocket"
	}
}

func (f *fileLoader) readPaths(r *Rule, b *hclfile.Block) {
	v := b.Get("paths")
	if v.IsEmptyList() {
		v.Fail("an empty list of paths can match nothing; leave it out for every path")
	}
	options := urlpath.Options{Broad: r.kind.restricts(), LiteralSlash: b.Get("encoded_slash").Choice("literal") != ""}
	items := v.List()
	for _, item := range items {
		p, err := urlpath.Compile(item.Text, options)
		if err != nil {
			f.Fail(item.Line, fmt.Sprintf("%q: %v", item.Text, err))
		}
		r.paths = append(r.paths, p)
	}
	r.describe("paths", items)
}

func (f *fileLoader) readPrefixes(items []hclfile.Item) []netip.Prefix {
	var prefixes []netip.Prefix
	for _, item := range items {
		p, err := parsePrefix(item.Text)
		if err != nil {
			f.Fail(item.Line, fmt.Sprintf("%q: %v", item.Text, err))
		}
		prefixes = append(prefixes, p)
	}
	return prefixes
}

// readTransport reads inspect and protocol, which say how an allowed connection is carried.
func readTransport(r *Rule, b *hclfile.Block) {
	r.inspect = b.Get("inspect").Bool()
	protocol := b.Get("protocol")
	if r.rawTCP = protocol.Choice("tcp") != ""; !r.rawTCP {
		return
	}
	r.summary += "; any protocol"
	if r.inspect || r.widens != nil || r.redirects || r.rate.Requests > 0 || r.conditional() {
		protocol.Fail(`protocol = "tcp" is not inspected, so it can't go with methods, paths, match_query, match_headers, credentials, inspect, rate or follow_redirects, nor with a git, graphql or mcp block`)
	}
}

func (r *Rule) describe(what string, items []hclfile.Item) {
	separator := "; " + what + " "
	for _, item := range items {
		r.summary += separator + item.Text
		separator = ", "
	}
}
