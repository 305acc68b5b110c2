//go:build linux

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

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

// NewServer starts with cert.pem and key.pem for a name.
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

func (s Server) Path(name string) string { return filepath.Join(s.dir, name) }

func (s Server) Write(name, text string) {
	s.W.Must(os.WriteFile(s.Path(name), []byte(text), 0o600))
	s.W.Must(testnet.GiveToUser(s.Path(name)))
}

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

func (s Server) Prepare(script string) {
	s.W.Helper()
	s.W.Run(s.Command("sh", "-ec", script)).Succeeds()
}

// Start starts a server on one side of the network, and waits until it says ready.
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

func (w *World) NeedPython(module string) {
	w.Helper()
	if w.Outside("python3 -c 'import "+module+"'").Status != 0 {
		testnet.Skip(w.TB, "Python's "+module+" is not installed")
	}
}
