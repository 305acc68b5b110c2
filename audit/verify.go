package audit

import "io"

// Verify checks that a log is intact: every line has the hash of the line before it, and every run has its
// first and last record. It returns the number of events, and a *DamageError for the first problem.
func Verify(r io.Reader) (int, error) {
	var c chain
	for rec, err := range Read(r) {
		if err == nil {
			err = c.add(&rec)
		}
		if err != nil {
			return c.events, err
		}
	}
	return c.events, c.finish()
}

// VerifyRun is like Verify, for one run in a file that holds several. It ignores damage to the other runs.
func VerifyRun(r io.Reader, run string) (int, error) {
	var c chain
	for rec, err := range Read(r) {
		switch {
		case rec.Number > 0 && c.events == 0 && rec.Run != run:
			c.prev, c.last.Number = hashLine(rec.Line), rec.Number
			continue
		case err != nil && c.ended() && rec.Number > 0:
			return c.events, nil
		case c.ended() && err == nil:
			// Only the next line can show an edit of the last record.
			return c.events, c.follows(&rec)
		case err == nil:
			err = c.add(&rec)
		}
		if err != nil {
			return c.events, err
		}
	}
	return c.events, c.finish()
}

// A chain tracks the records that have been verified so far.
type chain struct {
	events int
	last   Record
	prev   string
}

func (c *chain) ended() bool { return c.last.Phase == End }

func (c *chain) follows(rec *Record) error {
	if rec.Prev != c.prev {
		return &DamageError{rec.Number, "it does not follow from the line before: something was changed, added or removed"}
	}
	return nil
}

func (c *chain) add(rec *Record) error {
	if err := c.follows(rec); err != nil {
		return err
	}
	switch inRun := c.events > 0 && !c.ended(); {
	case inRun && (rec.Run != c.last.Run || rec.Seq != c.last.Seq+1):
		return &DamageError{rec.Number, "the run before it has no last record"}
	case !inRun && (rec.Phase != Start || rec.Seq != 1):
		return &DamageError{rec.Number, "its run has no first record"}
	}
	c.events, c.last, c.prev = c.events+1, *rec, hashLine(rec.Line)
	return nil
}

func (c *chain) finish() error {
	if !c.ended() {
		return &DamageError{c.last.Number + 1, "the last record is missing: the run is still going, was killed, or the file was cut"}
	}
	return nil
}
