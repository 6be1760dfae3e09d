settings: { cpus: 8, memory_gib: 16 }
facts:
  workspace: { state: absent, labels: { owner: ada }, cpus: 4, memory: 8589934592 }
  plan:
    workspace: { labels: { owner: ada }, cpus: 4, memory: 8589934592 }
  host:
    workspaces:
      - { labels: { owner: ada }, cpus: 4, memory: 8589934592 }
      - { labels: { owner: bob }, cpus: 8, memory: 1073741824 }
      - { labels: {}, cpus: 6, memory: 1073741824 }

cases:
  - name: a new workspace can fill the quota
    expect: { answer: allow, log: ada would have 8 of 8 CPUs }
  - name: one CPU more is refused
    facts: { plan: { workspace: { cpus: 5 } } }
    expect: { answer: refuse, reason: ada would have 9 of 8 CPUs }
  - name: so is more memory
    facts: { plan: { workspace: { memory: 9663676416 } } }
    expect: { answer: refuse, reason: 17 of 16 GiB }
  - name: an owner can have a quota of their own
    settings: { owners: { ada: { cpus: 32 } } }
    facts: { plan: { workspace: { cpus: 20 } } }
    expect: allow
  - name: an owner over the quota can still use what they have
    settings: { cpus: 2 }
    facts: { workspace: { state: running } }
    expect: allow
  - name: a workspace cannot be given to an owner who has no room
    facts: { workspace: { state: running }, plan: { workspace: { labels: { owner: bob } } } }
    expect: { answer: refuse, reason: bob would have 12 of 8 CPUs }
  - name: workspaces without an owner share one quota
    facts: { plan: { workspace: { labels: { owner: null } } } }
    expect: { answer: refuse, reason: without the label owner }
  - name: a delete is always allowed
    facts: { plan: { workspace: null } }
    expect: allow
  - name: nothing grows while the others are unknown
    facts: { host: null }
    expect: refuse
  - name: a misspelt limit is rejected
    settings: { owners: { ada: { cpu: 32 } } }
    expect: { answer: invalid-settings, reason: owners.ada.cpu }
