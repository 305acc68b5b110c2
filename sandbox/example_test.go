//go:build linux

package sandbox_test

import (
	"fmt"
	"log"
	"net/http"
	"os"

	"github.com/postern/postern/sandbox"
)

// Run a command that can write to one directory, and can reach one handler.
func Example() {
	work, err := os.MkdirTemp("", "work")
	if err != nil {
		log.Print(err)
		return
	}
	defer os.RemoveAll(work)

	box, err := sandbox.New(os.Stdin, os.Stdout, os.Stderr)
	if err != nil {
		log.Print(err)
		return
	}
	defer box.Close()
	inside, err := box.Build(sandbox.Layout{Write: []string{work}})
	if err != nil {
		log.Print(err)
		return
	}
	// A proxy.Proxy would serve here.
	server := http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "asked for", r.Host)
	})}
	defer server.Close()
	go func() { _ = server.Serve(inside.Proxy) }()

	status, err := box.Run(sandbox.Command{
		Args: []string{"sh", "-c", "curl -s http://docs.example.com/ && touch here && ! touch /usr/there 2>/dev/null"},
		Env:  []string{"PATH=/usr/bin:/bin", "http_proxy=http://" + inside.Proxy.Addr().String()},
		Dir:  work,
	})
	fmt.Println(status, err)
}
