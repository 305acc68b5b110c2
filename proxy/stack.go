package proxy

// growStack enlarges a new goroutine's stack to the 32 KiB that a request needs. Go would otherwise double it several
// times, each time from deep in the calls, where moving it costs the most. Call it with 0.
//
//go:noinline
func growStack(index int) byte {
	if index == 0 {
		return 0 // the compiler can't know that, so it has reserved the frame
	}
	var frame [20 << 10]byte
	return frame[index]
}
