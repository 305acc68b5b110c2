package project

import (
	"fmt"

	"github.com/postern/postern/policy"
)

// checkClientSources is CheckSources for every client.
func (p *Project) checkClientSources(pol *policy.Policy, doc policy.Document) error {
	for _, c := range pol.Clients() {
		if err := p.CheckClientSources(c, doc); err != nil {
			return err
		}
	}
	return nil
}

// CheckClientSources refuses what an exposed document may not give a client.
func (p *Project) CheckClientSources(c *policy.Client, doc policy.Document) error {
	for _, t := range c.Tokens {
		if c.At.Path == doc.Path && t.Bearer != nil && t.Bearer.Env == "" && t.Bearer.Store == "" {
			return fmt.Errorf("%s: a policy that the sandbox can write to may take secrets only from env() and store()\n  move client %q to %s",
				c.At, c.Name, p.Show(p.UserPolicy()))
		}
	}
	return p.CheckSources(c.Policy, doc)
}
