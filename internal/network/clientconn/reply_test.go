package clientconn

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
)

func TestAMessageCannotAddHeadersToAReply(t *testing.T) {
	e := audit.Event{Kind: audit.Connect, Decision: audit.Deny, Host: "a.test", Port: 443, Message: "no\r\nX-Injected: yes"}
	client, server := net.Pipe()
	defer client.Close()
	go func() {
		defer server.Close()
		header := http.Header{}
		Describe(header, "http_request_denied", e.Message, "body")
		WriteFinalReply(server, http.StatusForbidden, &e, header, "body")
	}()
	resp, err := http.ReadResponse(bufio.NewReader(client), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	if !strings.HasPrefix(resp.Status, "403 postern blocked a.test:443") || resp.Header["X-Injected"] != nil || string(body) != "body" {
		t.Errorf("got %q, %v and %q", resp.Status, resp.Header, body)
	}
}

func TestAGatewaysClientIsNotToldToChangeThePolicy(t *testing.T) {
	for client, want := range map[string]string{"": "postern allow a.test", "ci": "ask whoever runs the gateway"} {
		e := audit.Event{Kind: audit.Connect, Decision: audit.Deny, Reason: audit.NoRule, Host: "a.test", Port: 443, Client: client}
		if got := Fix(&e); !strings.Contains(got, want) {
			t.Errorf("client %q is told %q", client, got)
		}
	}
}
