#!/usr/bin/env bash
# Builds an archive for each OS/ARCH, a .deb for each on Linux, and their checksums. Run it with: make dist
# It needs GNU tar, and zip for Windows and dpkg-deb for Linux.
set -euo pipefail
[ $# -ge 2 ] || { echo "usage: $0 DIR OS/ARCH..." >&2 && exit 2; }
mkdir -p "$1"
out=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")/.."
umask 022
export CGO_ENABLED=0 TZ=UTC LC_ALL=C

need() { command -v "$1" >/dev/null || { echo "dist: $2 needs $1; install it, or leave that out of TARGETS" >&2 && exit 1; }; }
for target; do
	case $target in
	linux/amd64 | linux/arm64) need dpkg-deb "$target" ;;
	darwin/amd64 | darwin/arm64) ;;
	windows/amd64) need zip "$target" ;;
	*) echo "dist: $target is not one of linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64" >&2 && exit 2 ;;
	esac
done

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

version=$(packaging/version.sh)
for target; do
	GOOS=${target%/*} GOARCH=${target#*/} go build -trimpath -ldflags="-s -w -X $(go list -m)/internal/cli.stampedVersion=$version" -o "$stage/$target/" ./cmd/postern
done
version=${version#v}
[[ $version = [0-9]* ]] || version=0.0.0
go run -trimpath ./packaging/generate "$stage/shared" "$version"

# notices OS ARCH prints the licences of all that is linked in.
notices() {
	{
		echo "Go $(go env GOROOT)"
		GOOS=$1 GOARCH=$2 go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}' ./cmd/postern | sort -u
	} | while read -r module dir; do
		printf '==== %s\n\n' "$module"
		find "$dir/" -maxdepth 1 -type f \( -iname 'licen[sc]e*' -o -iname 'copying*' -o -iname 'notice*' \) -print0 | sort -z | xargs -0r cat
		echo
	done
}

archive() {
	local name=postern_${version}_$1_$2
	mkdir "$stage/$name"
	cp -R "$stage/$1/$2"/* "$stage/shared/completions" LICENSE README.md docs "$stage/$name/"
	[ "$1" = windows ] || cp -R "$stage/shared/man" "$stage/$name/"
	chmod -R u=rwX,go=rX "$stage/$name"
	find "$stage/$name" -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
	if [ "$1" = windows ]; then
		(cd "$stage" && find "$name" -type f | sort | zip -qX "$stage/made/$name.zip" -@)
	else
		tar -C "$stage" -c --sort=name --owner=0 --group=0 --numeric-owner "$name" | gzip -n >"$stage/made/$name.tar.gz"
	fi
}

deb() {
	local root=$stage/deb-$1 shared=$stage/shared number=${version//-/\~} # a pre-release sorts before its release
	local doc=$root/usr/share/doc/postern maintainer=${MAINTAINER:-"The postern project <postern@packages.invalid>"}
	install -D "$stage/linux/$1/postern" "$root/usr/bin/postern"
	install -Dm644 -t "$root/usr/share/man/man1" "$shared"/man/*
	install -Dm644 "$shared/completions/postern.bash" "$root/usr/share/bash-completion/completions/postern"
	install -Dm644 -t "$root/usr/share/zsh/vendor-completions" "$shared/completions/_postern"
	install -Dm644 -t "$root/usr/share/fish/vendor_completions.d" "$shared/completions/postern.fish"
	install -Dm644 -t "$root/usr/share/postern/apparmor" "$shared/usr.bin.postern"
	install -Dm644 packaging/debian/lintian-overrides "$root/usr/share/lintian/overrides/postern"
	install -Dm644 -t "$doc" README.md packaging/debian/copyright "$stage/linux/$1/THIRD-PARTY"
	find docs -type f -exec install -Dm644 {} "$doc/{}" \;
	printf 'postern (%s) unstable; urgency=medium\n\n  * Build postern %s.\n\n -- %s  %s\n' \
		"$number" "$version" "$maintainer" "$(date -R -d "@$SOURCE_DATE_EPOCH")" >"$doc/changelog"
	gzip -9n "$root"/usr/share/man/man1/* "$doc/changelog" "$doc/THIRD-PARTY"
	install -D -t "$root/DEBIAN" packaging/debian/{postinst,postrm}
	(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
	{
		printf 'Package: postern\nVersion: %s\nArchitecture: %s\nMaintainer: %s\nInstalled-Size: %s\n' \
			"$number" "$1" "$maintainer" "$(du -sk --apparent-size "$root/usr" | cut -f1)"
		cat packaging/debian/control
	} >"$root/DEBIAN/control"
	dpkg-deb --root-owner-group -Zgzip --build "$root" "$stage/made/postern_${number}_$1.deb" >/dev/null
}

mkdir "$stage/made"
for target; do
	notices "${target%/*}" "${target#*/}" >"$stage/$target/THIRD-PARTY"
	archive "${target%/*}" "${target#*/}"
	[ "${target%/*}" != linux ] || deb "${target#*/}"
done
(cd "$stage/made" && sha256sum postern_* >SHA256SUMS && cp ./* "$out/" && ls)
