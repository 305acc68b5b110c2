package cork

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

// A recorder is a connection that keeps each write, or fails it with err.
type recorder struct {
	net.Conn
	writes [][]byte
	err    error
}

func (r *recorder) Write(p []byte) (int, error) {
	if r.err != nil {
		return 0, r.err
	}
	r.writes = append(r.writes, bytes.Clone(p))
	return len(p), nil
}

func (*recorder) SetWriteDeadline(time.Time) error { return nil }

func TestGatherMakesOneWrite(t *testing.T) {
	r := new(recorder)
	c := &Conn{Conn: r}
	err := c.Gather(func() error {
		_, _ = io.WriteString(c, "one, ")
		_, err := io.WriteString(c, "two")
		return err
	})
	if err != nil || len(r.writes) != 1 || string(r.writes[0]) != "one, two" {
		t.Errorf("got %q, %v", r.writes, err)
	}
}

func TestCoalescedBytesAllArriveInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, source := new(recorder), rand.NewChaCha8([32]byte{})
		c := &Conn{Conn: r}
		c.Coalesce()
		var want []byte
		for _, size := range []int{1, 0, Size - 1, 2, Size, 9, Size + 1, 3 * Size, 7} {
			p := make([]byte, size)
			_, _ = source.Read(p)
			if n, err := c.Write(p); n != size || err != nil {
				t.Fatalf("wrote %d of %d bytes: %v", n, size, err)
			}
			want = append(want, p...)
			clear(p) // the caller may reuse it
		}
		if synctest.Wait(); !bytes.Equal(bytes.Join(r.writes, nil), want) || c.buffer != nil {
			t.Error("the bytes differ, or the idle connection holds a buffer")
		}
	})
}

func TestAWriteWithADeadlineLeavesNothingBehind(t *testing.T) {
	r := new(recorder)
	c := &Conn{Conn: r}
	c.Coalesce()
	_, _ = io.WriteString(c, "the reply, ")
	_ = c.SetWriteDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(c, "the alert")
	if got := string(bytes.Join(r.writes, nil)); got != "the reply, the alert" {
		t.Errorf("got %q", got)
	}
}

func TestNothingFollowsALostWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &recorder{err: io.ErrClosedPipe}
		c := &Conn{Conn: r}
		c.Coalesce()
		_, _ = io.WriteString(c, "lost")
		synctest.Wait()
		r.err = nil
		if _, err := io.WriteString(c, "next"); !errors.Is(err, io.ErrClosedPipe) || r.writes != nil {
			t.Errorf("got %q, %v", r.writes, err)
		}
	})
}
