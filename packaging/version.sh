#!/bin/sh
# Prints the checkout's version in Go's form: the commit's tag, or else a pseudo-version that ends in the commit.
# Go's own stamping can't be relied on, since GOFLAGS may turn it off. Outside a checkout this prints nothing.
set -eu
cd "$(dirname "$0")/.."
[ -e .git ] && commit=$(git rev-parse --verify --quiet HEAD 2>/dev/null) || exit 0

# latest OPTION prints the highest version among the tags that the option of git tag selects.
latest() {
	git -c versionsort.suffix=- tag --no-column --sort=-version:refname "$1" HEAD |
		grep -E '^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$' | head -n 1
}

version=$(latest --points-at)
if [ -z "$version" ]; then
	base=$(latest --merged)
	case $base in
	'') version=v0.0.0- ;;
	*-*) version=$base.0. ;;
	*) version=${base%.*}.$((${base##*.} + 1))-0. ;;
	esac
	version=$version$(TZ=UTC git log -1 --no-show-signature --date=format-local:%Y%m%d%H%M%S --format=%cd)-$(printf %.12s "$commit")
fi
[ -z "$(git --no-optional-locks status --porcelain)" ] || version=$version+dirty
echo "$version"
