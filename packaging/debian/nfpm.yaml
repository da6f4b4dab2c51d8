# The Debian package. Sources are relative to a directory that holds this one, doc/, and what an archive does.
# Every mode is given, so that the builder's umask changes nothing.
name: sublet
version: ${VERSION}
version_schema: none
arch: ${ARCH}
maintainer: The sublet project
section: database
priority: optional
depends: [init-system-helpers, passwd, procps]
recommends: ["redis-server (>= 5:7.0) | valkey-server"]
description: |-
  multi-tenant gateway for Redis and Valkey
  sublet gives each app, and each tenant of an app, what behaves as a private
  Redis on one shared instance. It runs a Redis of its own unless it is given one.
contents:
  - {type: dir, dst: /etc/sublet, file_info: {mode: 0755}}
  - {src: sublet, dst: /usr/bin/sublet, file_info: {mode: 0755}}
  - {src: sublet.service, dst: /usr/lib/systemd/system/sublet.service, file_info: {mode: 0644}}
  - {src: debian/sysusers.conf, dst: /usr/lib/sysusers.d/sublet.conf, file_info: {mode: 0644}}
  - {src: debian/tmpfiles.conf, dst: /usr/lib/tmpfiles.d/sublet.conf, file_info: {mode: 0644}}
  - {src: completions/sublet.bash, dst: /usr/share/bash-completion/completions/sublet, file_info: {mode: 0644}}
  - {src: completions/sublet.fish, dst: /usr/share/fish/vendor_completions.d/sublet.fish, file_info: {mode: 0644}}
  - {src: completions/_sublet, dst: /usr/share/zsh/vendor-completions/_sublet, file_info: {mode: 0644}}
  - {src: doc, dst: /usr/share/doc/sublet, file_info: {mode: 0644}}
scripts:
  postinstall: debian/postinst
  preremove: debian/prerm
  postremove: debian/postrm
