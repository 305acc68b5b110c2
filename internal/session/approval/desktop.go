package approval

import (
	"context"
	"html"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/postern/postern/internal/util/sessionbus"
)

const notifications = "org.freedesktop.Notifications"

// Notify shows a question on the desktop, if there is one, until ctx ends.
func Notify(ctx context.Context, env []string, q Question) error {
	// The connection must outlive the question, in order to close the notification.
	life, cancel := context.WithDeadline(context.Background(), q.Expires.Add(time.Second))
	defer cancel()
	bus, err := sessionbus.Connect(life, env)
	if err != nil {
		return err
	}
	service := bus.Object(notifications, "/org/freedesktop/Notifications")
	// The body is read as markup.
	body := html.EscapeString(q.Summary()) + "\npostern approve " + q.ID
	var id uint32
	if err := service.CallWithContext(ctx, notifications+".Notify", 0,
		"postern", uint32(0), "dialog-question", "A sandbox waits for your approval", body,
		[]string{}, map[string]dbus.Variant{}, int32(min(time.Until(q.Expires), time.Hour).Milliseconds()),
	).Store(&id); err != nil {
		return err
	}
	<-ctx.Done()
	return service.CallWithContext(life, notifications+".CloseNotification", 0, id).Err
}
