#!/usr/bin/env bash
# Builds a guest from Debian's kernel and runs tests/vm on it; run it as `make vm`.
# RUN selects tests, as in `make vm RUN=GVisor`.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH=$PATH:/usr/sbin:/sbin

repo=$PWD
plugins=${HOST_LEDGER_BIN:-$repo/bin}
vm=$repo/bin/vm
debian=$vm/debian

for need in qemu-system-x86_64:qemu-system-x86 cpio:cpio depmod:kmod mkfs.ext4:e2fsprogs apt-get:apt; do
	if ! command -v "${need%:*}" >/dev/null; then
		echo "vm: install ${need#*:} first" >&2
		exit 1
	fi
done

mkdir -p "$vm"
scratch=$(mktemp -d "$vm/scratch.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# The guest's packages are unpacked once, and never installed on this machine.
if [[ ! -d $debian ]]; then
	kernel=$(LC_ALL=C apt-cache depends linux-image-cloud-amd64 | awk '$1 == "Depends:" { print $2 }')
	apt-get download -qq "${kernel:?apt knows no kernel: run apt-get update}" busybox-static runsc
	for package in *.deb; do
		dpkg-deb --extract "$package" debian
	done
	depmod --basedir debian "$(ls debian/lib/modules)"
	mv debian "$debian"
fi
release=$(ls "$debian/lib/modules")

mkdir -p root/{bin,plugins,modules}
cp "$repo/tests/vm/testdata/init" root/
cp "$debian"/{bin/busybox,usr/bin/runsc} root/bin/
cp "$plugins"/{host-ledger,host-local,bridge} root/plugins/
GOARCH=amd64 CGO_ENABLED=0 go -C "$repo" test -c -tags vm -ldflags '-s -w' -o "$scratch/root/bin/" ./tests/vm

# Each module comes after those that it needs.
modprobe --dirname "$debian" --set-version "$release" --config /dev/null --show-depends --all virtio_pci virtio_blk ext4 bridge veth dummy vrf |
	awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
	while read -r module; do
		cp "$module" root/modules/
		basename "$module"
	done >root/modules/order

(cd root && find . | cpio --create --format newc --owner 0:0 --quiet) >initramfs

echo "vm: Linux $release"
unshare --map-root-user --net --mount --pid --kill-child \
	root/bin/vm.test -test.v -test.timeout 40m -test.parallel 2 -test.run "${RUN:-}" \
	-kernel "$debian/boot/vmlinuz-$release" -initramfs initramfs
