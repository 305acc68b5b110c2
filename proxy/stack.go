package proxy

// growStack enlarges a new goroutine's stack to what a request needs. Go would otherwise double it several times,
// each time from deep in the calls, where moving it costs the most.
//
//go:noinline
func growStack(index int) byte {
	var frame [14 << 10]byte
	return frame[index] // the argument keeps the compiler from removing the array
}
