//go:build linux

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/postern/postern/internal/test/testnet"
	"github.com/postern/postern/internal/util/environ"
)

// AddAccounts gives both users a name and the world's home, which ssh and PostgreSQL insist on.
func (w *World) AddAccounts() {
	w.Net.Replace("/etc/passwd", fmt.Sprintf("root:x:0:0::%s:/bin/sh\ntester:x:%d:%[2]d::%[1]s:/bin/sh\n", w.Home, testnet.UserID))
}

// A Server is a directory in which real servers run, always without privileges.
type Server struct {
	W   *World
	dir string
}

// NewServer makes a Server whose directory has cert.pem and key.pem for a host name.
func (w *World) NewServer(name string) Server {
	dir, err := os.MkdirTemp("", "server")
	w.Must(err)
	w.Cleanup(func() { os.RemoveAll(dir) })
	w.Must(testnet.GiveToUser(dir))
	s := Server{w, dir}
	certificate, key := w.Net.KeyPair(name)
	s.Write("cert.pem", string(certificate))
	s.Write("key.pem", string(key))
	return s
}

// Path returns the path of a file in the server's directory.
func (s Server) Path(name string) string { return filepath.Join(s.dir, name) }

// Write creates a file in the server's directory.
func (s Server) Write(name, text string) {
	s.W.Must(os.WriteFile(s.Path(name), []byte(text), 0o600))
	s.W.Must(testnet.GiveToUser(s.Path(name)))
}

// Command returns a command that runs in the server's directory, with no time limit.
func (s Server) Command(args ...string) *exec.Cmd {
	env := []string{"PATH=" + SystemPath, "LANG=C"}
	program, _ := environ.LookPath(env, args[0])
	cmd := exec.Command(program, args[1:]...)
	cmd.Dir, cmd.Env = s.dir, env
	// PostgreSQL needs a signal that it can catch, to give its shared memory back.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGINT}
	testnet.AsUser(cmd)
	return cmd
}

// Prepare runs a shell script in the server's directory, which must succeed.
func (s Server) Prepare(script string) {
	s.W.Helper()
	s.W.Run(s.Command("sh", "-ec", script)).Succeeds()
}

// Start starts a server and waits until its output contains ready. The side is Net.Start or Net.StartFar.
func (s Server) Start(side func(*exec.Cmd) error, ready string, args ...string) {
	s.W.Helper()
	log, err := os.CreateTemp(s.dir, "log")
	s.W.Must(err)
	defer log.Close()
	cmd := s.Command(args...)
	cmd.Stdout, cmd.Stderr = log, log
	s.W.Must(side(cmd))
	ended := make(chan struct{})
	go func() { _ = cmd.Wait(); close(ended) }()
	s.W.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		Receive(s.W, ended)
		if s.W.Failed() {
			s.W.Logf("%s said:\n%s", args[0], s.W.Read(log.Name()))
		}
	})
	s.W.Eventually(args[0]+" is ready", func() bool {
		select {
		case <-ended:
			s.W.Fatal(args[0] + " ended")
		default:
		}
		return strings.Contains(s.W.Read(log.Name()), ready)
	})
}

// NeedPython is like Need, for a Python module.
func (w *World) NeedPython(module string) {
	w.Helper()
	if w.Outside("python3 -c 'import "+module+"'").Status != 0 {
		testnet.Skip(w.TB, "Python's "+module+" is not installed")
	}
}

// ServeEndless makes /endless send a line every few milliseconds, until the client disconnects.
func (w *World) ServeEndless() {
	w.Net.Mux.HandleFunc("/endless", func(rw http.ResponseWriter, r *http.Request) {
		for end := time.Now().Add(2 * Timeout); r.Context().Err() == nil && time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
			fmt.Fprintln(rw, "more")
			Flush(rw)
		}
	})
}

// ServeGit serves a repository with one commit at /git/repo.git, with git's own server.
func (w *World) ServeGit() {
	w.Need("git")
	w.Outside(`set -e; cd; git init -q -b main seed; cd seed; echo content >file; git add .
		git -c user.name=t -c user.email=t@example.test commit -qm first
		git clone -q --bare . ../served/repo.git; git -C ../served/repo.git config http.receivepack true`).Succeeds()
	w.Write("~/server.gitconfig", "[safe]\ndirectory = *\n")
	git, err := exec.LookPath("git")
	w.Must(err)
	w.Net.Mux.Handle("/git/", &cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Root: "/git",
		Env: []string{"GIT_PROJECT_ROOT=" + w.Path("~/served"), "GIT_HTTP_EXPORT_ALL=1", "GIT_CONFIG_GLOBAL=" + w.Path("~/server.gitconfig")},
	})
}

// ServeTCP handles each connection to a port on the far side.
func (w *World) ServeTCP(port string, handle func(net.Conn)) {
	l := w.Net.Listen(port)
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() { defer conn.Close(); handle(conn) }()
		}
	}()
}

// Flush sends what a handler has written so far.
func Flush(rw http.ResponseWriter) { _ = http.NewResponseController(rw).Flush() }
