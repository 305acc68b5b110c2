//go:build linux

package fleet

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

// A tally records what a server has been made to do.
type tally struct {
	mu   sync.Mutex
	done []string
}

func (t *tally) add(what string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.done = append(t.done, what)
}

func (t *tally) want(w *e2e.World, done ...string) {
	w.Helper()
	t.mu.Lock()
	defer t.mu.Unlock()
	if !slices.Equal(t.done, done) {
		w.Errorf("the server did %q, want %q", t.done, done)
	}
	t.done = nil
}

func graphQLCredential(operations string) string {
	return `credential "api" {
		hosts  = ["api.test"]
		secret = env("API_TOKEN")
		graphql { operations = [` + operations + `] }
	}
	`
}

func postJSON(body string) string {
	return "curl -sS -w ' %{http_code}' -H 'Content-Type: application/json' https://api.test/graphql -d '" + body + "' "
}

func serveGraphQL(w *e2e.World) *tally {
	t := new(tally)
	w.Env = append(w.Env, "API_TOKEN=api-token-0123456789")
	w.Net.Mux.HandleFunc("/graphql", func(rw http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Header.Get("Authorization") == "Bearer api-token-0123456789" {
			t.add(r.URL.Query().Get("query") + strings.TrimSpace(string(body)))
		}
		fmt.Fprint(rw, "done")
	})
	return t
}

func TestGraphQLOperations(t *testing.T) {
	const read, write = `{"query":"{issue(text:\"private\")}"}`, `{"query":"mutation {close(text:\"private\")}"}`
	e2e.EachUser(t, func(w *e2e.World) {
		server := serveGraphQL(w)
		w.Policy(graphQLCredential(`"query"`))
		r := w.StartShell()
		for _, version := range []string{"--http2", "--http1.1 -H 'Expect: 100-continue'", "--http1.1 -H 'Transfer-Encoding: chunked'"} {
			r.Do(postJSON(read) + version).Prints("done 200")
			r.Do(postJSON(write)+version).Says(`{"errors":[{"message":"postern: blocked POST api.test:443/graphql (mutation close): credential.api does not allow mutation close`, "403")
			server.want(w, read)
		}
		r.Do(postJSON("["+read+","+write+"]")).Says("does not allow mutation close", "403")
		r.Do(postJSON(read) + "-H 'X-HTTP-Method-Override: DELETE'").Says("override header")
		r.Do("head -c 2000000 /dev/zero >/tmp/large; " + postJSON("") + "--data-binary @/tmp/large").Says("over 1 MiB")
		r.Do("curl -sSG --data-urlencode 'query=mutation {close}' https://api.test/graphql").Says("does not allow mutation close")
		r.Do("curl -sSG --data-urlencode 'query={issue}' https://api.test/user").Says("no rule allows this path")
		r.Do("curl -sSG --data-urlencode 'query={issue}' https://api.test/graphql").Prints("done")
		server.want(w, "{issue}")

		w.Policy(graphQLCredential(`"query", "mutation"`))
		w.AwaitEvent(audit.Policy, audit.Reloaded, "")
		r.Do(postJSON(write)).Prints("done 200")
		server.want(w, write)
		r.Wait()
		w.Postern("log", "--json").Says(`"operations":["query","mutation close"]`).Omits("private")

		w.Policy(graphQLCredential(`"query"`))
		w.Postern("explain", "POST", "https://api.test/graphql", "--operation", "query").Succeeds().Says(`credential "api" is added`)
		w.Postern("explain", "POST", "https://api.test/graphql", "--operation", "mutation").Exits(1).Says("does not allow mutation")
		w.Postern("explain", "POST", "https://api.test/graphql").Exits(1).Says("--operation")
		w.Postern("check", "--replay").Says("newly blocked")
		w.Write("postern.hcl", graphQLCredential(`"query"`))
		w.Postern("trust").Says("GraphQL query")
	})
}

func TestAnApprovalIsOfOneOperation(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	server := serveGraphQL(w)
	w.Policy(graphQLCredential(`"query", "mutation"`) + `ask "writes" {
		hosts = ["api.test"]
		paths = ["/graphql"]
		graphql { operations = ["mutation"] }
	}`)
	const comment, drop = `{"query":"mutation {comment}"}`, `{"query":"mutation {drop}"}`
	r := w.StartShell()
	r.Do(postJSON(`{"query":"{a}"}`)).Prints("done 200")
	r.Do(postJSON(`{"query":"mutation {"}`)).Says("not valid GraphQL", "403")
	r.Begin(postJSON(comment) + ">/tmp/a & " + postJSON(drop) + ">/tmp/b; wait; cat /tmp/a /tmp/b")
	w.Eventually("each is asked about", func() bool { return len(w.Questions()) == 2 })
	for _, q := range w.Questions() {
		if q.Grant != "" {
			w.Errorf("a lasting answer would add %s", q.Grant)
		}
		if slices.Equal(q.Operations, []string{"mutation comment"}) {
			w.Postern("approve", q.ID).Succeeds()
		} else {
			w.Postern("reject", q.ID).Succeeds()
		}
	}
	r.End().Says("done 200", `{"errors":`)
	server.want(w, `{"query":"{a}"}`, comment)
}

// The official SDK is both ends, and its client is a gateway's.
func TestMCPTools(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	var called tally
	server := mcp.NewServer(&mcp.Implementation{Name: "server"}, nil)
	for _, name := range []string{"get_issue", "drop_table"} {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(context.Context, *mcp.CallToolRequest, map[string]string) (*mcp.CallToolResult, any, error) {
			called.add(name)
			return &mcp.CallToolResult{}, nil, nil
		})
	}
	server.AddPrompt(&mcp.Prompt{Name: "greeting"}, func(context.Context, *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
		called.add("greeting")
		return &mcp.GetPromptResult{}, nil
	})
	only := func(*http.Request) *mcp.Server { return server }
	w.Net.Mux.Handle("/mcp", mcp.NewStreamableHTTPHandler(only, nil))
	w.Net.Mux.Handle("/stateless", mcp.NewStreamableHTTPHandler(only, &mcp.StreamableHTTPOptions{Stateless: true}))
	w.Net.Mux.Handle("/sse", mcp.NewSSEHandler(only, nil))
	rule := func(block string) string {
		return "allow \"tools\" {\nhosts = [\"tools.test\"]\npaths = [\"/mcp\", \"/stateless\", \"/sse\"]\nmcp {\n" + block + "\n}\n}\n"
	}
	makeCA(w)
	w.Policy(byCertificate("alice", rule(`tools = ["get_*"]`)) + byCertificate("bob", rule(`tools = ["*"]`+"\n"+`methods = ["prompts/get"]`)))
	g := newGateway(w)
	ctx, cancel := context.WithTimeout(t.Context(), 3*e2e.Timeout)
	defer cancel()

	for _, name := range []string{"alice", "bob"} {
		client := g.httpClient(name)
		for _, transport := range []mcp.Transport{
			&mcp.StreamableClientTransport{Endpoint: "https://tools.test/mcp", HTTPClient: client},
			&mcp.StreamableClientTransport{Endpoint: "https://tools.test/stateless", HTTPClient: client},
			&mcp.SSEClientTransport{Endpoint: "https://tools.test/sse", HTTPClient: client},
		} {
			session, err := mcp.NewClient(&mcp.Implementation{Name: "client"}, nil).Connect(ctx, transport, nil)
			w.Must(err)
			_, err = session.ListTools(ctx, nil)
			w.Must(err)
			call := func(tool string) error {
				_, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: map[string]string{"text": "private"}})
				return err
			}
			w.Must(call("get_issue"))
			dropped := call("drop_table")
			_, prompted := session.GetPrompt(ctx, &mcp.GetPromptParams{Name: "greeting"})
			switch _, isOld := transport.(*mcp.SSEClientTransport); {
			case name == "bob":
				called.want(w, "get_issue", "drop_table", "greeting")
			case isOld: // its client shows no body
				called.want(w, "get_issue")
			default:
				if got := fmt.Sprint(dropped, prompted); !strings.Contains(got, "does not allow tools/call drop_table") || !strings.Contains(got, "does not allow prompts/get") {
					w.Errorf("the client saw %s", got)
				}
				w.Must(call("get_issue"))
				called.want(w, "get_issue", "get_issue")
			}
			session.Close()
		}
	}
	for _, e := range g.records(func(e audit.Event) bool { return e.Blocked() }) {
		if what := strings.Join(e.Operations, ","); e.Client != "alice" || what != "tools/call drop_table" && what != "prompts/get" {
			w.Errorf("the SDK needs this too: %+v", e)
		}
	}
	if strings.Contains(w.Read(g.log), "private") {
		w.Error("an argument is in the log")
	}
}

// httpClient goes through the gateway with a new certificate.
func (g *liveGateway) httpClient(name string) *http.Client {
	clientCert(g.World, name)
	pair, err := tls.LoadX509KeyPair(g.Path("~/keys/"+name+".pem"), g.Path("~/keys/"+name+".key"))
	g.Must(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(g.Read("~/ca/identity.pem") + g.Read("~/ca/inspection.pem")))
	transport := &http.Transport{
		Proxy:           http.ProxyURL(&url.URL{Scheme: "https", Host: g.addr}),
		TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}},
		DialContext:     func(context.Context, string, string) (net.Conn, error) { return g.Net.DialNear(g.addr) },
	}
	g.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}
