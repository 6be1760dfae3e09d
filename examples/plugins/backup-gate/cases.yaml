facts:
  request: { verb: rebuild, time: 1800000000 }
  plan: { disruption: reimage }
  workspace: { name: db, adopted: false, disks: [{ role: root }, { role: managed, read_only: false }] }

cases:
  - name: data without a backup is not rebuilt
    expect: { answer: refuse, reason: hostler label db last-backup= }
  - name: nor deleted
    facts: { request: { verb: delete }, plan: { disruption: destroy } }
    expect: refuse
  - name: nor rebuilt on the way up
    facts: { request: { verb: start } }
    expect: refuse
  - name: it can be stopped
    facts: { request: { verb: stop }, plan: { disruption: shutdown } }
    expect: allow
  - name: a backup that the agent knows of will do
    facts: { workspace: { disks: [{ role: root }, { role: managed, serial: home, last_backup: 1799990000 }] } }
    expect: allow
  - name: unless it is too old
    facts: { workspace: { disks: [{ role: managed, serial: home, last_backup: 1799913599 }] } }
    expect: { answer: refuse, reason: older than 1d }
  - name: or lacks a disk
    facts:
      workspace: { disks: [{ role: managed, serial: home, last_backup: 1799990000 }, { role: external, serial: db }] }
    expect: { answer: refuse, reason: "`db` holds data and has no backup" }
  - name: a snapshot is no backup
    facts: { workspace: { disks: [{ role: managed, serial: home, last_snapshot: 1799990000 }] } }
    expect: refuse
  - name: a restore keeps what it replaces
    facts: { request: { verb: snapshot-restore } }
    expect: allow
  - name: a label of exactly a day ago will do
    facts: { workspace: { labels: { last-backup: "1799913600" } } }
    expect: { answer: allow, log: 86400 seconds }
  - name: one a second older will not
    facts: { workspace: { labels: { last-backup: "1799913599" } } }
    expect: { answer: refuse, reason: older than 1d }
  - name: a time in milliseconds is not taken for the future
    facts: { workspace: { labels: { last-backup: "1799913600000" } } }
    expect: { answer: refuse, reason: not a past time }
  - name: the label and the age are settings
    settings: { label: dumped, max_age: 7d }
    facts: { workspace: { labels: { dumped: "1799500000" } } }
    expect: allow
  - name: a root and read-only disks are no data
    facts: { workspace: { disks: [{ role: root }, { role: external, read_only: true }] } }
    expect: allow
  - name: the root of an adopted domain is
    facts: { workspace: { adopted: true, disks: [{ role: root }] } }
    expect: refuse
