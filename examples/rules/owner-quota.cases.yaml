facts:
  request: { verb: start, caller: "unix:ada" }
  workspace: &own { labels: { owner: ada }, cpus: 2, memory: 4294967296 }
  plan: { effects: [{ kind: create }], workspace: *own }
  host: { workspaces: [*own, *own, { labels: { owner: bob }, cpus: 8, memory: 17179869184 }] }
cases:
  - name: a third workspace fits, whatever others have
    expect: allow
  - name: a fourth does not
    facts: { host: { workspaces: [*own, *own, *own] } }
    expect: { answer: refuse, rule: quota-workspaces }
  - name: the CPUs add up
    facts: { plan: { effects: [{ kind: set, subject: cpus }], workspace: { cpus: 5 } } }
    expect: { answer: refuse, rule: quota-cpus }
  - name: the memory adds up
    facts: { plan: { effects: [{ kind: set, subject: memory }], workspace: { memory: 8589934593 } } }
    expect: { answer: refuse, rule: quota-memory }
  - name: a workspace is not handed to an owner who has no room
    facts: { request: { verb: label }, plan: { effects: [], workspace: { labels: { owner: bob } } } }
    expect: refuse
  - name: an owner who is over the quota still starts what is there
    facts: { plan: { effects: [] }, host: { workspaces: [*own, *own, *own, *own] } }
    expect: allow
  - name: and shrinks it
    facts:
      plan: { effects: [{ kind: set, subject: cpus }], workspace: { cpus: 1 } }
      host: { workspaces: [*own, *own, *own, *own] }
    expect: allow
