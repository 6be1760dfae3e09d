facts:
  disk:
    role: external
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
