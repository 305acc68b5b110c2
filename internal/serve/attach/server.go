package attach

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/mdlayher/vsock"

	"github.com/postern/postern/internal/network/clientconn"
	"github.com/postern/postern/internal/session/sandboxapi"
)

const (
	// answerTimeout bounds the wait for the first settings, and for the reply to a DNS query.
	answerTimeout = 15 * time.Second
	maxSetupSize  = 16 << 20
)

// A Server is where a postern serve listens: a Unix socket, or else a vsock port.
type Server struct {
	path string
	port vsock.Addr
}

// AtSocket returns the server behind a Unix socket.
func AtSocket(path string) (Server, error) {
	path, err := filepath.Abs(path)
	return Server{path: path}, err
}

// AtVsock parses CID:PORT, or PORT alone for a port on the VM's host.
func AtVsock(text string) (Server, error) {
	cidText, portText, hasCID := strings.Cut(text, ":")
	if !hasCID {
		cidText, portText = strconv.Itoa(vsock.Host), text
	}
	cid, cidErr := strconv.ParseUint(cidText, 10, 32)
	port, portErr := strconv.ParseUint(portText, 10, 32)
	if cidErr != nil || portErr != nil {
		return Server{}, fmt.Errorf("--vsock takes PORT or CID:PORT, as in 3128, not %q", text)
	}
	return Server{port: vsock.Addr{ContextID: uint32(cid), Port: uint32(port)}}, nil
}

func (s Server) String() string {
	if s.path != "" {
		return s.path
	}
	return fmt.Sprintf("vsock %d:%d", s.port.ContextID, s.port.Port)
}

// A stream is a connection whose two directions end separately.
type stream interface {
	net.Conn
	CloseWrite() error
}

func (s Server) dial() (conn stream, err error) {
	if s.path != "" {
		conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: s.path})
	} else {
		conn, err = vsock.Dial(s.port.ContextID, s.port.Port, nil)
	}
	if err != nil {
		return nil, unreachableError{s, err}
	}
	return conn, nil
}

// An unreachableError says that the server gave no answer at all.
type unreachableError struct {
	server Server
	err    error
}

func (u unreachableError) Unwrap() error { return u.err }

func (u unreachableError) Error() string {
	cause := u.err
	if call, ok := errors.AsType[*os.SyscallError](cause); ok {
		cause = call.Err
	}
	return fmt.Sprintf("can't reach postern serve at %s: %v", u.server, cause)
}

// ask makes a request to the server's API. Each request has its own connection, because an idle
// one would count against this client's maximum.
func (s Server) ask(r *http.Request, maxSize int64) (body []byte, tag string, err error) {
	resp, err := (&http.Transport{
		DisableKeepAlives: true, DisableCompression: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return s.dial() },
	}).RoundTrip(r)
	if err == nil {
		defer resp.Body.Close()
		body, err = io.ReadAll(io.LimitReader(resp.Body, maxSize))
	}
	if _, told := errors.AsType[unreachableError](err); told {
		return nil, "", err
	} else if err != nil {
		return nil, "", unreachableError{s, err}
	}
	switch resp.StatusCode {
	case http.StatusOK:
		return body, resp.Header.Get("ETag"), nil
	case http.StatusServiceUnavailable:
		return nil, "", unreachableError{s, errors.New("it is stopping")}
	case http.StatusNotFound:
		return nil, "", fmt.Errorf("what listens at %s does not know %s; it must be a postern serve of this release or a later one", s, sandboxapi.SetupPath)
	}
	line, _, _ := strings.Cut(strings.TrimPrefix(string(body), "postern: "), "\n")
	return nil, "", fmt.Errorf("%s answered %d: %.300s", s, resp.StatusCode, line)
}

// setup fetches the server's settings for this client. It blocks while their ETag equals known.
func (s Server) setup(ctx context.Context, known string) (setup sandboxapi.Setup, tag string, err error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+clientconn.APIHost+sandboxapi.SetupPath, nil)
	if err != nil {
		return setup, "", err
	}
	r.Header.Set("If-None-Match", known)
	body, tag, err := s.ask(r, maxSetupSize)
	if err != nil {
		return setup, "", err
	}
	if setup, err = parseSetup(body); err != nil {
		return setup, "", fmt.Errorf("what listens at %s did not answer as postern serve does: %w", s, err)
	}
	return setup, tag, nil
}

// firstSetup fetches the settings with a timeout, and adds advice if the server can't be reached.
func (s Server) firstSetup() (sandboxapi.Setup, string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	setup, tag, err := s.setup(ctx, "")
	if _, ok := errors.AsType[unreachableError](err); !ok {
		return setup, tag, err
	}
	advice := "outside, start postern serve --socket DIR/NAME, and mount DIR here; gVisor also needs --host-uds=open"
	if s.path == "" {
		advice = fmt.Sprintf("for Firecracker, start postern serve --socket UDS_PATH_%d on the host", s.port.Port)
	} else if errors.Is(err, fs.ErrPermission) {
		advice = fmt.Sprintf("this is user %d; run as the socket's owner, or give serve a --socket-mode and a client block", os.Geteuid())
	}
	return setup, tag, fmt.Errorf("%w\n  %s", err, advice)
}

// resolve sends a DNS query to the server and returns its reply.
func (s Server) resolve(query []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+clientconn.APIHost+sandboxapi.DNSPath, bytes.NewReader(query))
	if err != nil {
		return nil, err
	}
	reply, _, err := s.ask(r, sandboxapi.MaxDNSMessage)
	return reply, err
}
