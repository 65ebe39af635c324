# `make packages` builds all of these into dist/, on Linux for amd64.
version: 2
project_name: gputally

before:
  hooks:
    - sh -c 'mkdir -p bin && deploy/package/licences.sh > bin/THIRD_PARTY_LICENCES'
    - make wheel

builds:
  - &full
    id: full
    main: ./cmd/gputally
    env: [CGO_ENABLED=1]
    flags: [-buildvcs=true]
    ldflags: [-s -w]
    targets: [linux_amd64]
  - <<: *full
    id: full-agent
    main: ./cmd/gputally-agent
    binary: gputally-agent
  - &static
    id: static
    main: ./cmd/gputally
    env: [CGO_ENABLED=0]
    flags: [-trimpath, -buildvcs=true]
    ldflags: [-s -w]
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64]
  - <<: *static
    id: static-agent
    main: ./cmd/gputally-agent
    binary: gputally-agent

archives:
  - id: full
    ids: [full, full-agent]
    name_template: "gputally_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    wrap_in_directory: true
    files: &files
      - LICENSE
      - README.md
      - CHANGELOG.md
      - docs
      - examples
      - {src: bin/THIRD_PARTY_LICENCES, strip_parent: true}
  - id: static
    ids: [static, static-agent]
    name_template: "gputally-static_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    wrap_in_directory: true
    files: *files

nfpms:
  - &package
    id: full
    ids: [full, full-agent]
    package_name: gputally
    description: Accounts for every GPU-second of a Slurm or Kubernetes cluster.
    conflicts: [gputally-static]
    file_name_template: "{{ .ConventionalFileName }}"
    maintainer: The gputally authors
    homepage: https://github.com/gputally/gputally
    license: Apache-2.0
    section: admin
    formats: [deb, rpm]
    scripts: {postinstall: deploy/package/postinstall.sh, preremove: deploy/package/preremove.sh}
    contents:
      - {src: deploy/systemd/*, dst: /usr/lib/systemd/system/, file_info: {mode: 0644}}
      - {src: deploy/package/gputally.yaml, dst: /etc/gputally/gputally.yaml, type: config|noreplace, file_info: {mode: 0644}}
      - {src: deploy/package/agent.env, dst: /etc/gputally/agent.env, type: config|noreplace, file_info: {mode: 0600}}
      - {src: deploy/package/follow.env, dst: /etc/gputally/follow.env, type: config|noreplace, file_info: {mode: 0600}}
      - {src: docs, dst: /usr/share/doc/gputally/docs, type: tree}
      - {src: examples, dst: /usr/share/gputally/examples, type: tree}
      - {src: README.md, dst: /usr/share/doc/gputally/README.md}
      - {src: CHANGELOG.md, dst: /usr/share/doc/gputally/CHANGELOG.md}
      - {src: LICENSE, dst: /usr/share/doc/gputally/copyright}
      - {src: bin/THIRD_PARTY_LICENCES, dst: /usr/share/doc/gputally/THIRD_PARTY_LICENCES}
    overrides:
      deb: {dependencies: [libc6 (>= 2.34), libstdc++6 (>= 12), passwd]}
      rpm: {dependencies: [glibc >= 2.34, libstdc++ >= 12, /usr/sbin/useradd]}
  - <<: *package
    id: static
    ids: [static, static-agent]
    package_name: gputally-static
    description: gputally for any Linux, without the embedded sample store and NVML.
    conflicts: [gputally]
    overrides:
      deb: {dependencies: [passwd]}
      rpm: {dependencies: [/usr/sbin/useradd]}

checksum:
  extra_files: &wheel [{glob: bin/*.whl}]
release:
  github: {owner: gputally, name: gputally}
  extra_files: *wheel
changelog:
  disable: true
