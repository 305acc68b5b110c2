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

	reading sync.Mutex // only one goroutine at a time may wait on an HTTP/2 body
	isHTTP2 bool
	taken   atomic.Bool
}

// begin makes u the body of r, whose reply goes to w.
func (u *upload) begin(w http.ResponseWriter, r *http.Request) {
	u.ReadCloser, u.client = r.Body, http.NewResponseController(w)
	if r.ContentLength == 0 {
		u.ended.Store(true)
		return
	}
	_ = u.client.EnableFullDuplex()
	u.isHTTP2 = r.ProtoMajor == 2
	u.unasked.Store(expectsContinue(r))
}

// expectsContinue reports whether r, whose body has not been read, came with Expect: 100-continue. net/http removes that
// header from an HTTP/2 request, and an unexported field is all that is left of it. Without that field, the client
// would only be told to go on before the server has been asked.
func expectsContinue(r *http.Request) bool {
	if r.ProtoMajor == 1 {
		return r.Header["Expect"] != nil // net/http has refused any other expectation
	}
	body := reflect.Indirect(reflect.ValueOf(r.Body))
	if body.Kind() != reflect.Struct {
		return false
	}
	field := body.FieldByName("needsContinue")
	return field.Kind() == reflect.Bool && field.Bool()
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
	// Some clients send the body without being asked. In HTTP/2, reading it does not ask once the answer has gone out.
	if u.unasked.Load() && !u.isHTTP2 || !extend() {
		return
	}
	u.reading.Lock()
	defer u.reading.Unlock()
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
