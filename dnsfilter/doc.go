// Package dnsfilter is the DNS server for a sandbox. It answers from the policy, so
// that a query can't carry data to an outside name server.
//
// Give a Filter the policy and a log, and serve the sandbox's port 53 with it:
//
//	names := &dnsfilter.Filter{Policy: currentPolicy, Record: record}
//	go names.ServePackets(inside.DNSPackets)
//	go names.ServeStream(inside.DNSStream)
//
// A name that the policy might allow gets a fake IP, and every other name gets NXDOMAIN.
// Pass the same Filter to the proxy as Config.Names. When a connection to a fake IP
// arrives, the proxy calls [Filter.Lookup] to learn which host the client wants.
//
// A query reaches a real name server only if the policy's dns block lists its record
// type and the policy spells its name out.
package dnsfilter
