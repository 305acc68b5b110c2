//go:build linux

package network

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/test/e2e"
)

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

func serveGraphQL(w *e2e.World) *e2e.Recorder {
	t := new(e2e.Recorder)
	w.Env = append(w.Env, "API_TOKEN=api-token-0123456789")
	w.Net.Mux.HandleFunc("/graphql", func(rw http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Header.Get("Authorization") == "Bearer api-token-0123456789" {
			t.Add(r.URL.Query().Get("query") + strings.TrimSpace(string(body)))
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
			server.Want(w, read)
		}
		r.Do(postJSON("["+read+","+write+"]")).Says("does not allow mutation close", "403")
		r.Do(postJSON(read) + "-H 'X-HTTP-Method-Override: DELETE'").Says("override header")
		r.Do("head -c 2000000 /dev/zero >/tmp/large; " + postJSON("") + "--data-binary @/tmp/large").Says("over 1 MiB")
		r.Do("curl -sSG --data-urlencode 'query=mutation {close}' https://api.test/graphql").Says("does not allow mutation close")
		r.Do("curl -sSG --data-urlencode 'query={issue}' https://api.test/user").Says("no rule allows this path")
		r.Do("curl -sSG --data-urlencode 'query={issue}' https://api.test/graphql").Prints("done")
		server.Want(w, "{issue}")

		w.Policy(graphQLCredential(`"query", "mutation"`))
		w.AwaitEvent(audit.Policy, audit.Reloaded, "")
		r.Do(postJSON(write)).Prints("done 200")
		server.Want(w, write)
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
	server.Want(w, `{"query":"{a}"}`, comment)
}
