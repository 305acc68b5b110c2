//go:build linux

package credentials

import (
	"fmt"
	"testing"

	"github.com/godbus/dbus/v5"

	"github.com/postern/postern/internal/test/e2e"
	"github.com/postern/postern/internal/util/sessionbus"
)

// A noticeBoard is the desktop's service for notices.
type noticeBoard struct{ shown, closed chan string }

func (b noticeBoard) Notify(_ string, _ uint32, _, _, body string, _ []string, _ map[string]dbus.Variant, _ int32) (uint32, *dbus.Error) {
	b.shown <- body
	return 7, nil
}

func (b noticeBoard) CloseNotification(id uint32) *dbus.Error {
	b.closed <- fmt.Sprint(id)
	return nil
}

func TestADesktopNotice(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, true) // the bus takes only its own user, and the service is this process
	startSessionBus(w)
	bus, err := sessionbus.Connect(t.Context(), w.Env)
	w.Must(err)
	board := noticeBoard{make(chan string, 1), make(chan string, 1)}
	w.Must(bus.Export(board, "/org/freedesktop/Notifications", "org.freedesktop.Notifications"))
	_, err = bus.RequestName("org.freedesktop.Notifications", 0)
	w.Must(err)

	r := w.StartShell("--mode", "ask")
	r.Begin("curl -sSf 'http://docs.test/<b>'")
	q := w.AwaitQuestion(1)
	if body, want := e2e.Receive(w, board.shown), "GET docs.test:80/&lt;b&gt;\npostern approve "+q.ID; body != want {
		w.Errorf("the notice says %q, want %q", body, want)
	}
	w.Postern("approve", q.ID).Succeeds()
	if id := e2e.Receive(w, board.closed); id != "7" {
		w.Errorf("notice %s was taken down", id)
	}
}
