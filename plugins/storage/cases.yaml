facts:
  request: { verb: start }
  workspace: { name: dev, state: "off", adopted: false }
  disk:
    role: external
    serial: db
    format: raw
    path: /mnt/ssd/db.raw
    kind: file
    read_only: false
    exists: true
    reachable: true
    size: 1073741824
    allocated: 0
    mount: /mnt/ssd
    free: 536870912
    filesystems:
      - { partition: 1, fs_type: vfat, uuid: AB12-CD34 }
      - { partition: 2, fs_type: xfs, uuid: 5f0c-77e1 }

cases:
  - name: a disk without expectations passes
    expect: pass
  - name: every expectation can hold at once, on any partition and in any letter case
    facts:
      disk:
        expected_fs_type: xfs
        expected_fs_uuid: 5F0C-77E1
        expected_size: 1073741824
        expected_mount: /mnt/ssd/
        known_fs_uuid: ab12-cd34
        known_mount: /mnt/ssd
    expect: pass
  - name: a running guest's disk passes though its other users are unknown
    facts: { workspace: { state: running }, disk: { other_users: null } }
    expect: pass
  - name: other users are left to the host's rules
    facts: { disk: { other_users: [reader], read_only: true } }
    expect: pass
  - name: a blank disk may be formatted by its guest
    facts: { disk: { filesystems: [] } }
    expect: pass

  - name: a wrong UUID shows expected beside observed
    facts: { disk: { expected_fs_uuid: 0000-0000 } }
    expect: { answer: fail, findings: [fs-uuid-mismatch], reason: "expected 0000-0000, observed AB12-CD34, 5f0c-77e1" }
  - name: the type and the UUID must be those of one filesystem
    facts: { disk: { expected_fs_uuid: AB12-CD34, expected_fs_type: xfs } }
    expect: { answer: fail, findings: [fs-type-mismatch], reason: "expected xfs, observed vfat" }
  - name: a blank disk meets no expectation
    facts: { disk: { expected_fs_type: xfs, filesystems: [] } }
    expect: { answer: fail, findings: [fs-type-mismatch], reason: observed none }
  - name: sizes are exact
    facts: { disk: { expected_size: 1073742848 } }
    expect: { answer: fail, findings: [size-mismatch], reason: "expected 1048577KiB, observed 1GiB" }
  - name: the filesystem first seen must still be there
    facts: { disk: { known_fs_uuid: 1111-2222 } }
    expect: { answer: fail, findings: [fs-identity-changed] }
  - name: a wiped disk has lost its identity
    facts: { disk: { known_fs_uuid: 5f0c-77e1, filesystems: [] } }
    expect: { answer: fail, findings: [fs-identity-changed] }
  - name: one wrong UUID is one finding
    facts: { disk: { known_fs_uuid: 1111-2222, expected_fs_uuid: 1111-2222 } }
    expect: { answer: fail, findings: [fs-uuid-mismatch] }
  - name: attaching with new expectations replaces what was known
    facts:
      disk:
        first_attach: true
        known_fs_uuid: 1111-2222
        expected_fs_uuid: 5f0c-77e1
        known_mount: /mnt/old
        expected_mount: /mnt/ssd
    expect: pass

  - name: a decoy under an absent mount is refused
    facts: { disk: { known_mount: /mnt/ssd, mount: / } }
    expect: { answer: fail, findings: [mount-changed], reason: mount /mnt/ssd }
  - name: an absent mount comes before the missing file
    facts: { disk: { expected_mount: /mnt/ssd, known_mount: /mnt/ssd, mount: /, exists: false, filesystems: null } }
    expect: { answer: fail, findings: [mount-mismatch, missing], reason: "expected /mnt/ssd, observed /)" }
  - name: a folder in QEMU's way is named
    facts: { disk: { reachable: false, blocked_by: /mnt/private } }
    expect: { answer: fail, findings: [unreachable], reason: /mnt/private }

  - name: the command that accepts a disk meets every expectation, and drops none
    facts:
      disk: { expected_fs_uuid: 0000-0000, expected_fs_type: xfs, expected_size: 512, expected_mount: /mnt/old }
    expect:
      answer: fail
      findings: [mount-mismatch, fs-uuid-mismatch, size-mismatch]
      reason: >-
        accept it with `hostler attach-disk dev --serial db --path /mnt/ssd/db.raw --format raw
        --expect-fs-uuid 5f0c-77e1 --expect-fs-type xfs --expect-size 1GiB --expect-mount /mnt/ssd`
  - name: it keeps a disk read-only, and quotes its path
    facts: { disk: { known_fs_uuid: 1111-2222, path: /mnt/ssd/my db.raw, read_only: true } }
    expect:
      answer: fail
      reason: "--path '/mnt/ssd/my db.raw' --format raw --expect-fs-uuid AB12-CD34 --read-only`"
  - name: a wiped disk of which nothing new can be expected is attached anew
    facts: { disk: { known_fs_uuid: 5f0c-77e1, filesystems: [] } }
    expect:
      answer: fail
      reason: >-
        accept it with `hostler detach-disk dev --serial db`,
        then `hostler attach-disk dev --serial db --path /mnt/ssd/db.raw --format raw`
  - name: an expectation that the request brings is corrected there
    facts: { disk: { first_attach: true, expected_fs_type: ext4 } }
    expect: { answer: fail, reason: "if this one is right, correct what is expected of it" }
  - name: so is a path that the request brings
    facts: { disk: { first_attach: true, exists: false } }
    expect: { answer: fail, findings: [missing], reason: correct the path }
  - name: a missing data disk can be detached
    facts: { disk: &lost { role: managed, exists: false } }
    expect: { answer: fail, findings: [missing], reason: "or detach it with `hostler detach-disk dev --serial db`" }
  - name: a guest that has it open need not let go of it
    facts: { disk: *lost, workspace: { state: paused } }
    expect: { answer: fail, reason: "`hostler detach-disk dev --serial db --next-boot`" }
  - name: saved memory cannot do without it
    facts: { disk: *lost, workspace: { state: saved } }
    expect: { answer: fail, reason: "discard the saved memory with `hostler stop dev --force`, then detach it" }
  - name: a missing root is rebuilt, since it cannot be detached
    facts: { disk: { role: root, exists: false } }
    expect: { answer: fail, reason: "put it back, or make a new root with `hostler rebuild dev`" }

  - name: an unreadable external disk fails with the cause
    facts: { disk: { filesystems: null, problem: Input/output error } }
    expect: { answer: fail, findings: [unknown], reason: Input/output error }
  - name: a managed disk is not looked into
    facts: { disk: { role: managed, filesystems: null } }
    expect: pass
  - name: an unknown mount fails when one is expected
    facts: { disk: { known_mount: /mnt/ssd, mount: null } }
    expect: { answer: fail, findings: [unknown], reason: /mnt/ssd }
  - name: unknown existence fails
    facts: { disk: { exists: null } }
    expect: { answer: fail, findings: [unknown] }
  - name: unknown reach fails
    facts: { disk: { reachable: null } }
    expect: { answer: fail, findings: [unknown] }
  - name: unknown free space fails
    facts: { disk: { free: null } }
    expect: { answer: fail, findings: [unknown] }
  - name: no disk at all fails
    facts: { disk: null }
    expect: fail

  - name: a writable file needs room
    facts: { disk: { free: 4096 } }
    expect: { answer: fail, findings: [no-room], reason: "expected 16MiB free, observed 4KiB" }
  - name: a read-only file needs none
    facts: { disk: { free: 0, read_only: true } }
    expect: pass
  - name: a block device needs none
    facts: { disk: { kind: block, free: null, mount: null } }
    expect: pass
  - name: the room is a setting
    settings: { min_free: 1.5G }
    expect: { answer: fail, findings: [no-room], reason: 1536MiB }
  - name: over-commit up to the limit passes
    settings: { max_overcommit: 2 }
    expect: pass
  - name: over-commit past the limit fails
    settings: { max_overcommit: 1.5 }
    expect: { answer: fail, findings: [overcommitted] }
  - name: what is allocated already is no over-commit
    settings: { max_overcommit: 1 }
    facts: { disk: { allocated: 536870912 } }
    expect: pass
  - name: a limit of zero is rejected
    settings: { max_overcommit: 0 }
    expect: { answer: invalid-settings, reason: more than 0 }

  - name: a disk that is yet to be made needs only its folder
    facts:
      disk: &new { role: managed, to_be_created: true, exists: false, kind: null, allocated: null, filesystems: null }
    expect: pass
  - name: its folder needs room
    facts: { disk: { free: 0, <<: *new } }
    expect: { answer: fail, findings: [no-room] }
