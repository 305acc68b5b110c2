package platform

import (
	"os"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

var peekConsoleInput = windows.NewLazySystemDLL("kernel32.dll").NewProc("PeekConsoleInputW")

// inputRecord is INPUT_RECORD, read as a key's.
type inputRecord struct {
	kind uint16
	down int32
	_    [3]uint16
	char uint16
	_    uint32
}

// WaitForInput reports whether a character is typed at the console within the time.
// A wait on the console itself would end also when a key is let go, or the focus moves.
func WaitForInput(tty *os.File, timeout time.Duration) bool {
	var records [256]inputRecord
	for end := time.Now().Add(timeout); ; time.Sleep(10 * time.Millisecond) {
		var n uint32
		if ok, _, _ := peekConsoleInput.Call(tty.Fd(), uintptr(unsafe.Pointer(&records)), uintptr(len(records)), uintptr(unsafe.Pointer(&n))); ok == 0 {
			return true // the read will say what is wrong
		}
		if int(n) == len(records) || slices.ContainsFunc(records[:n], func(r inputRecord) bool { return r.kind == windows.KEY_EVENT && r.down != 0 && r.char != 0 }) {
			return true
		} else if time.Now().After(end) {
			return false
		}
	}
}

// DiscardInput drops what has been typed and not read.
func DiscardInput(tty *os.File) { _ = windows.FlushConsoleInputBuffer(windows.Handle(tty.Fd())) }
