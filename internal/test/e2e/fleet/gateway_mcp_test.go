//go:build linux

package fleet

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

// The official SDK is both ends, and its client is a gateway's.
func TestMCPTools(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	var called e2e.Recorder
	server := mcp.NewServer(&mcp.Implementation{Name: "server"}, nil)
	for _, name := range []string{"get_issue", "drop_table"} {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(context.Context, *mcp.CallToolRequest, map[string]string) (*mcp.CallToolResult, any, error) {
			called.Add(name)
			return &mcp.CallToolResult{}, nil, nil
		})
	}
	server.AddPrompt(&mcp.Prompt{Name: "greeting"}, func(context.Context, *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
		called.Add("greeting")
		return &mcp.GetPromptResult{}, nil
	})
	only := func(*http.Request) *mcp.Server { return server }
	w.Net.Mux.Handle("/mcp", mcp.NewStreamableHTTPHandler(only, nil))
	w.Net.Mux.Handle("/stateless", mcp.NewStreamableHTTPHandler(only, &mcp.StreamableHTTPOptions{Stateless: true}))
	w.Net.Mux.Handle("/sse", mcp.NewSSEHandler(only, nil))
	rule := func(block string) string {
		return "allow \"tools\" {\nhosts = [\"tools.test\"]\npaths = [\"/mcp\", \"/stateless\", \"/sse\"]\nmcp {\n" + block + "\n}\n}\n"
	}
	w.MakeCA()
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
				called.Want(w, "get_issue", "drop_table", "greeting")
			case isOld: // its client shows no body
				called.Want(w, "get_issue")
			default:
				if got := fmt.Sprint(dropped, prompted); !strings.Contains(got, "does not allow tools/call drop_table") || !strings.Contains(got, "does not allow prompts/get") {
					w.Errorf("the client saw %s", got)
				}
				w.Must(call("get_issue"))
				called.Want(w, "get_issue", "get_issue")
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
	clientCert(g.Process.World, name)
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
