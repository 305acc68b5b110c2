package platform

// A Stamp changes when its file does. Times are in nanoseconds since 1970.
type Stamp struct {
	Inode    uint64
	Size     int64
	Modified int64
	Changed  int64 // of the content or the attributes
}
