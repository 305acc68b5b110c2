package ttlmap

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestEntriesLapse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Map[string, int]
		m.Put("a", 1, time.Minute)
		time.Sleep(time.Minute - time.Second)
		if v, ok := m.Get("a"); v != 1 || !ok {
			t.Error("it lapsed early")
		}
		time.Sleep(time.Second)
		if _, ok := m.Get("a"); ok {
			t.Error("it outlived its minute")
		}
		time.Sleep(time.Second)
		if m.Put("b", 2, time.Minute); len(m.entries) != 1 {
			t.Error("what has lapsed is kept")
		}
	})
}

func TestSizeIsBounded(t *testing.T) {
	var m Map[int, int]
	for i := range maxEntries + 10 {
		m.Put(i, i, time.Hour)
	}
	if _, ok := m.Get(maxEntries + 9); !ok || len(m.entries) != maxEntries {
		t.Errorf("it has %d entries, the newest among them: %v", len(m.entries), ok)
	}
}
