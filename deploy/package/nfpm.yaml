# Paths are relative to an unpacked tarball, which is where scripts/dist.sh runs nfpm.
name: host-ledger
arch: ${GOARCH}
version: ${PACKAGE_VERSION}
version_schema: none
section: net
maintainer: The host-ledger authors
license: Apache-2.0
description: |
  CNI IPAM plugin that replaces host-local
  It hands out no duplicate address when its data directory is lost,
  and reclaims the addresses of sandboxes that are gone.
contents:
  - src: host-ledger
    dst: /usr/bin/host-ledger
  - src: deploy/host-ledger-gc.*
    dst: /usr/lib/systemd/system/
  - src: deploy/host-ledger-recover.conf
    dst: /usr/share/host-ledger/host-ledger-recover.conf
  - src: LICENSE
    dst: /usr/share/doc/host-ledger/copyright
  - src: docs
    dst: /usr/share/doc/host-ledger/docs
    type: tree
  - src: deploy
    dst: /usr/share/doc/host-ledger/deploy
    type: tree
scripts:
  postinstall: ../package/postinstall.sh
  preremove: ../package/preremove.sh
rpm:
  buildhost: localhost
