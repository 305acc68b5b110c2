package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/postern/postern/internal/network/netconn"
	"github.com/postern/postern/internal/rules/describe"
	"github.com/postern/postern/internal/session/approval"
	"github.com/postern/postern/internal/util/platform"
)

const maxRequest = 64 << 10

// A Handler answers the requests that Dir's methods send to a run.
type Handler struct {
	Status func() Status
	Answer func(id string, a approval.Answer) (approval.Answer, error)
	Reload func() (problems []string)
	Policy func() []describe.Entry
}

// Serve listens on the run's control socket until stop is called.
func (d Dir) Serve(run string, h Handler) (stop func(), err error) {
	if err := platform.MkdirPrivate(string(d)); err != nil {
		return nil, err
	}
	var l *net.UnixListener
	if err := d.at(run, func(address string) (err error) {
		l, err = net.ListenUnix("unix", &net.UnixAddr{Name: address})
		return err
	}); err != nil {
		return nil, err
	}
	l.SetUnlinkOnClose(false) // The address was a temporary path through /proc.
	stop = func() { os.Remove(d.socket(run)); l.Close() }
	if err := platform.MakePrivate(d.socket(run)); err != nil {
		stop()
		return nil, err
	}
	go func() {
		for {
			conn, err := netconn.Accept(l, nil)
			if err != nil {
				return
			}
			go h.serve(conn)
		}
	}()
	return stop, nil
}

func (h Handler) serve(conn net.Conn) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(workTimeout))
	var q request
	var r reply
	err := json.NewDecoder(io.LimitReader(conn, maxRequest)).Decode(&q)
	switch {
	case err != nil:
	case !fromOutside(conn):
		err = errors.New("a run takes orders only from its own user, outside any sandbox")
	case q.V != version:
		err = errors.New("the run was started by another version of postern; use that one")
	case q.Op == opStatus:
		r.Status = h.Status()
	case q.Op == opAnswer:
		r.Answered, err = h.Answer(q.Question, q.Answer)
	case q.Op == opReload:
		r.Problems = h.Reload()
	case q.Op == opPolicy:
		r.Policy = h.Policy()
	default:
		err = fmt.Errorf("the run does not know %.32q", q.Op)
	}
	if err != nil {
		r = reply{Error: err.Error()}
	}
	_ = json.NewEncoder(conn).Encode(r)
}
