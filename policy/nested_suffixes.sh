#!/bin/sh
# Writes nested_suffixes.txt from the Public Suffix List in golang.org/x/net (publicsuffix.org, MPL-2.0).
# It keeps each suffix whose parent is not one, and spells a wildcard label as "x".
set -eu
table=$(go list -m -f '{{.Dir}}' golang.org/x/net)/publicsuffix/table_test.go
sed -n '/^var rules/,/^}/s/^	"\([^!].*\)",$/\1/p' "$table" | awk '
	{ rule[$0] = 1 }
	END {
		for (r in rule) {
			parent = r
			sub(/^[^.]*\./, "", parent)
			if (parent ~ /\./ && !(parent in rule)) {
				sub(/^\*/, "x", r)
				print r
			}
		}
	}' | LC_ALL=C sort >nested_suffixes.txt
