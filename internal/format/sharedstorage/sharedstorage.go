// Package sharedstorage knows the hosts that serve everybody's buckets under one name, so that only a
// request's path says who owns the data. A bucket with a host name of its own is not one of them.
package sharedstorage

import (
	"path"
	"slices"
	"strings"
)

// hosts are patterns in which a star stands for part or all of one label.
var hosts = []string{
	"storage.googleapis.com", "commondatastorage.googleapis.com", "firebasestorage.googleapis.com", "storage.cloud.google.com",
	"storage.*.rep.googleapis.com", "www.googleapis.com",
	"s3.amazonaws.com", "s3.*.amazonaws.com", "s3-*.amazonaws.com", "s3.dualstack.*.amazonaws.com", "s3-fips.*.amazonaws.com",
	"s3.*.amazonaws.com.cn",
	"*.digitaloceanspaces.com",
	"s3.*.backblazeb2.com", "f0*.backblazeb2.com",
	"s3.wasabisys.com", "s3.*.wasabisys.com",
	"objectstorage.*.oraclecloud.com",
	"*.linodeobjects.com",
	"s3.*.scw.cloud",
	"*.your-objectstorage.com",
	"s3.*.cloud-object-storage.appdomain.cloud",
	"storage.yandexcloud.net",
	"fly.storage.tigris.dev", "t3.storage.dev",
}

// Is reports whether name, in lower case and with no final dot, is such a host.
func Is(name string) bool {
	dots := strings.Count(name, ".")
	return slices.ContainsFunc(hosts, func(pattern string) bool {
		// Every refusal comes here, and comparing the ends is far quicker than a match.
		if !strings.HasSuffix(name, pattern[strings.LastIndexByte(pattern, '*')+1:]) || strings.Count(pattern, ".") != dots {
			return false
		}
		matches, _ := path.Match(pattern, name)
		return matches
	})
}
