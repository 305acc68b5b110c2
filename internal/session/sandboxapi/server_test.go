package sandboxapi

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestRemove(t *testing.T) {
	d := Handler{Remove: func(path string) error {
		if path == "/work/edited" {
			return errors.New("it has changes")
		}
		return nil
	}}
	for _, c := range []struct {
		handler Handler
		path    string
		want    int
	}{
		{d, "/work/file", http.StatusOK},
		{d, "/work/edited", http.StatusForbidden},
		{d, "file", http.StatusBadRequest},
		{d, "/work/../file", http.StatusBadRequest},
		{d, "/" + strings.Repeat("a", maxPath), http.StatusBadRequest},
		{Handler{}, "/work/file", http.StatusNotFound},
	} {
		w := httptest.NewRecorder()
		if c.handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/remove", strings.NewReader(c.path))); w.Code != c.want {
			t.Errorf("%.20s: got %d, want %d", c.path, w.Code, c.want)
		}
	}
}
