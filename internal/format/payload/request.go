package payload

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// A Request is the part of an HTTP request that this package parses.
type Request struct {
	Method, Path, Query string // These are as the client sent them.
	Header              http.Header
	// Body is nil if the request has none.
	Body *Body
}

// Read parses q as each of the protocols, and returns c with those readings added.
func (q Request) Read(c *Content, protocols Protocol) *Content {
	for p := Git; p <= Kubernetes; p <<= 1 {
		if protocols&p != 0 {
			r := &Reading{Protocol: p}
			r.Fault = q.read(r)
			c = c.with(r)
		}
	}
	return c
}

// OfURL returns the readings that can be made from the method and URL alone.
func OfURL(method, path, query string) *Content {
	protocols := Git | GraphQL | MCP
	if method == http.MethodPost {
		if _, e := splitGitPath(method, path); e == nil || e.read != nil {
			protocols = 0
		}
		protocols &= Git
	}
	c := Request{Method: method, Path: path, Query: query}.Read(nil, protocols|Kubernetes)
	c.In(Kubernetes).refuser = nil // A reload compares the URLs in two policies, and functions are never equal.
	return c
}

func (q Request) read(r *Reading) error {
	connection := q.Header["Connection"]
	switch {
	case r.Protocol == Kubernetes:
		return q.readKubernetes(r) // The body plays no part.
	case httpguts.HeaderValuesContainsToken(q.Header["Upgrade"], "websocket"):
		return errors.New("it opens a WebSocket, whose messages postern does not read")
	case httpguts.HeaderValuesContainsToken(connection, "Content-Type"), httpguts.HeaderValuesContainsToken(connection, "Content-Encoding"):
		return errors.New("its Connection header would take the type or encoding off its body")
	case q.hasLookalikeHeader():
		return errors.New("one of its headers has _ for -, and could be taken for one that changes its meaning")
	case q.Body != nil && q.Method != http.MethodPost && q.Method != http.MethodPut:
		return fmt.Errorf("it is a %.32s with a body", q.Method)
	case r.Protocol == Git:
		return q.readGit(r)
	case r.Protocol == GraphQL:
		return q.readGraphQL(r)
	case r.Protocol == GitLab:
		return q.readGitLab(r)
	}
	return q.readMCP(r)
}

// hasLookalikeHeader finds headers such as Content_Type, which a CGI-style server treats as Content-Type.
func (q Request) hasLookalikeHeader() bool {
	for name := range q.Header {
		if !strings.Contains(name, "_") {
			continue
		}
		switch loosely(name) {
		case "contenttype", "contentencoding", "contentlength", "mcpmethod", "mcpname", "xhttpmethodoverride", "xhttpmethod", "xmethodoverride":
			return true
		}
	}
	return false
}

// mediaType returns "" unless the body is plainly of one type, in UTF-8.
func (q Request) mediaType() string {
	values := q.Header["Content-Type"]
	if len(values) != 1 {
		return ""
	}
	name, parameters, err := mime.ParseMediaType(values[0])
	if strings.EqualFold(parameters["charset"], "utf-8") && strings.Count(values[0], "=") == 1 {
		delete(parameters, "charset")
	}
	if err != nil || len(parameters) > 0 || strings.Contains(values[0], "*") {
		return ""
	}
	return name
}

var errNoBody = errors.New("it has no body")

// decoded undoes the body's Content-Encoding.
func (q Request) decoded(raw io.Reader, limit int64) (io.Reader, error) {
	switch strings.ToLower(strings.Join(q.Header["Content-Encoding"], ",")) {
	case "", "identity":
		return raw, nil
	case "gzip", "x-gzip":
		inflated, err := gzip.NewReader(raw)
		if err != nil {
			return nil, unreadable(err)
		}
		return http.MaxBytesReader(nil, inflated, limit), nil
	}
	return nil, errors.New("its Content-Encoding is not gzip")
}

// whole calls parse with the whole decoded body. parse must not keep the slice.
func (q Request) whole(limit int64, parse func([]byte) error) error {
	if q.Body == nil {
		return errNoBody
	}
	if _, err := io.Copy(io.Discard, q.Body.fromStart(limit)); err != nil {
		return unreadable(err)
	}
	// Parse one body at a time, since that takes several times its size in memory and never blocks.
	q.Body.budget.parsing.Lock()
	defer q.Body.budget.parsing.Unlock()
	body, err := q.decoded(q.Body.fromStart(limit), limit)
	if err != nil {
		return err
	}
	text, err := io.ReadAll(body)
	if err != nil {
		return unreadable(err)
	}
	return parse(text)
}

// unreadable turns a read error into a message that quotes nothing from the request.
func unreadable(err error) error {
	if tooLong, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fmt.Errorf("what must be read of it is over %d MiB", tooLong.Limit>>20)
	} else if errors.Is(err, errOverBudget) {
		return err
	}
	return errors.New("its body is cut off or damaged, or came too slowly")
}
