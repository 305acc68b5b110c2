package cork

// Uncoalesce undoes Coalesce, and sends what c holds back. It returns the error of the first write that has failed.
func (c *Conn) Uncoalesce() error {
	c.coalescing.Store(false)
	return c.uncork()
}
