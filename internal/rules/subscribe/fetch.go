package subscribe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/postern/postern/internal/format/bundle"
	"github.com/postern/postern/internal/util/textfile"
)

const (
	fetchTimeout = time.Minute
	maxRedirects = 5
	maxETag      = 512
)

// A reply has no file if the one that was asked about is still current.
type reply struct {
	file []byte
	etag string
}

// fetch's errors leave out the URL, whose query may hold a key.
func fetch(ctx context.Context, client http.Client, address, etag string) (reply, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return reply{}, withoutURL(err)
	}
	if request.URL.Scheme == "file" {
		file, err := textfile.Read(localPath(request.URL.Path), bundle.MaxSize)
		return reply{file: file}, err
	}
	request.Header.Set("User-Agent", "postern")
	// A cache on the way must ask the origin, or it could hold a new deny rule back.
	request.Header.Set("Cache-Control", "max-age=0")
	if etag != "" {
		request.Header.Set("If-None-Match", etag)
	}
	client.Timeout, client.CheckRedirect = fetchTimeout, checkRedirect
	response, err := client.Do(request)
	if err != nil {
		return reply{}, withoutURL(err)
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode == http.StatusNotModified && etag != "":
		return reply{etag: etag}, nil
	case response.StatusCode != http.StatusOK:
		return reply{}, fmt.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	case response.ContentLength > bundle.MaxSize:
		return reply{}, bundle.ErrTooLarge
	}
	// This counts the bytes after any gzip. bundle.Open refuses the one too many.
	file, err := io.ReadAll(io.LimitReader(response.Body, bundle.MaxSize+1))
	return reply{file, reliableETag(response.Header)}, err
}

func checkRedirect(next *http.Request, earlier []*http.Request) error {
	next.Header.Del("Referer")
	switch {
	case next.URL.Scheme != "https":
		return errors.New("the server redirects to a URL that is not https")
	case len(earlier) > maxRedirects:
		return fmt.Errorf("the server redirects more than %d times", maxRedirects)
	}
	return nil
}

// reliableETag passes over that of a file which was changed within this very
// second. nginx makes one of the second and the size, which the next serial may share.
func reliableETag(h http.Header) string {
	modified, err := http.ParseTime(h.Get("Last-Modified"))
	now, _ := http.ParseTime(h.Get("Date"))
	if etag := h.Get("ETag"); len(etag) <= maxETag && (err != nil || !modified.Equal(now)) {
		return etag
	}
	return ""
}

func withoutURL(err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		return e.Err
	}
	return err
}

// localPath reads a file URL's path, which on Windows has a slash before the drive.
func localPath(path string) string {
	if rest := strings.TrimPrefix(path, "/"); filepath.VolumeName(rest) != "" {
		return rest
	}
	return path
}
