facts:
  request: { verb: delete, caller: "unix:ada", time: 1800000000 }
  plan: { effects: [{ kind: delete-disk, subject: home, when: now }] }
cases:
  - name: a disk without a backup is not deleted
    facts: { workspace: { disks: [{ serial: home, role: managed }] } }
    expect: refuse
  - name: nor is one whose backup is a day and a second old
    facts: { workspace: { disks: [{ serial: home, role: managed, last_backup: 1799913599 }] } }
    expect: refuse
  - name: with a newer backup it is
    facts: { workspace: { disks: [{ serial: home, role: managed, last_backup: 1799913600 }] } }
    expect: allow
  - name: a disk that is kept needs none
    facts: { workspace: { disks: [{ serial: db, role: managed }] } }
    expect: allow
  - name: a new disk that an undo would remove needs none
    facts: { request: { verb: attach-disk }, plan: { effects: [{ kind: delete-disk, subject: home, when: undo }] } }
    expect: allow
