package proxy

import (
	"io"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/network/clientconn"
)

// maxLingering is how long an upload that keeps coming is discarded after its answer, as in nginx.
const maxLingering = 30 * time.Second

// An upload wraps a request's body, which the transport reads on a goroutine of its own, even after the reply
// has ended.
type upload struct {
	io.ReadCloser
	client  *http.ResponseController
	count   atomic.Int64
	ended   atomic.Bool
	unasked atomic.Bool // the client is waiting for 100 Continue, which net/http sends at the first Read

	reading   sync.Mutex // only one goroutine at a time may wait on an HTTP/2 body
	continues *bool      // nil in HTTP/1
	taken     atomic.Bool
}

// begin makes u the body of r, whose reply goes to w.
func (u *upload) begin(w http.ResponseWriter, r *http.Request) {
	u.ReadCloser, u.client = r.Body, http.NewResponseController(w)
	if r.ContentLength == 0 {
		u.ended.Store(true)
		return
	}
	_ = u.client.EnableFullDuplex()
	if r.ProtoMajor == 1 {
		u.unasked.Store(r.Header["Expect"] != nil) // net/http has refused any other expectation
	} else if u.continues = continueFlag(r.Body); u.continues != nil {
		u.unasked.Store(*u.continues)
	}
}

// continueFlag returns the flag that makes an HTTP/2 body send 100 Continue at its first Read, or nil. net/http removes
// the Expect header from an HTTP/2 request, and this unexported field is all that is left of it.
func continueFlag(body io.Reader) *bool {
	if v := reflect.ValueOf(body); v.Kind() == reflect.Pointer && v.Elem().Kind() == reflect.Struct {
		if field := v.Elem().FieldByName("needsContinue"); field.Kind() == reflect.Bool {
			return (*bool)(field.Addr().UnsafePointer())
		}
	}
	return nil
}

func (u *upload) Read(p []byte) (int, error) {
	u.reading.Lock()
	defer u.reading.Unlock()
	if u.unasked.Store(false); u.taken.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := u.read(p)
	u.count.Add(int64(n))
	return n, err
}

func (u *upload) read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if err != nil {
		u.ended.Store(true)
	}
	return n, err
}

// discardRest takes the upload away from the transport, and reads it until it ends or stands still for patience.
// Ending a request before its upload resets the stream or the connection, and many clients then drop the reply.
func (u *upload) discardRest(patience time.Duration) {
	u.taken.Store(true)
	extend := func() bool { return !u.ended.Load() && u.client.SetReadDeadline(time.Now().Add(patience)) == nil }
	if u.unasked.Load() && u.continues == nil || !extend() {
		return
	}
	u.reading.Lock()
	defer u.reading.Unlock()
	if u.continues != nil {
		*u.continues = false // some clients send the body without being asked, but none may be asked after the answer
	}
	buffer := smallBuffers{}.Get()
	defer smallBuffers{}.Put(buffer)
	for end := time.Now().Add(maxLingering); time.Now().Before(end) && patience > 0 && extend(); {
		_, _ = u.read(buffer)
	}
}

// linger sends what there is of the reply, and then discards the rest of the upload.
func (u *upload) linger() {
	if !u.ended.Load() && u.client.Flush() == nil {
		u.discardRest(clientconn.Lingering)
	}
}
