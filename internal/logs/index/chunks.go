package index

// A chunk is a run of complete lines, of at most readSize bytes.
type chunk struct {
	offset int64
	size   int
	before int // how many lines the file has before it
	lines  int
	topics Topic // the topics of all its events, so that a search can skip it
}

// chunks lists the part of a file that has been read, with about one entry per MiB.
type chunks []chunk

func (x chunks) size() int64 {
	if len(x) == 0 {
		return 0
	}
	return x[len(x)-1].offset + int64(x[len(x)-1].size)
}

func (x chunks) lines() int {
	if len(x) == 0 {
		return 0
	}
	return x[len(x)-1].before + x[len(x)-1].lines
}

// extend returns the chunk that the next size bytes belong to.
func (x *chunks) extend(size int) *chunk {
	if len(*x) == 0 {
		*x = chunks{{}}
	}
	last := &(*x)[len(*x)-1]
	if last.size+size <= readSize {
		last.size += size
		return last
	}
	*x = append(*x, chunk{offset: x.size(), size: size, before: x.lines()})
	return &(*x)[len(*x)-1]
}
