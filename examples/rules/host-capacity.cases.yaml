facts:
  request: { verb: start, caller: "unix:ada" }
  workspace: { state: "off", cpus: 2, memory: 400 }
  plan: { effects: [], workspace: { state: running, cpus: 2, memory: 400 } }
  host:
    cpus: 2
    memory: 1000
    workspaces: [{ state: paused, cpus: 6, memory: 500 }, { state: "off", cpus: 8, memory: 900 }]
cases:
  - name: a guest that just fits starts, since one that is off takes nothing
    expect: allow
  - name: one more byte does not fit
    facts: { plan: { workspace: { memory: 401 } } }
    expect: { answer: refuse, rule: host-memory }
  - name: nor does one more CPU
    facts: { plan: { workspace: { cpus: 3 } } }
    expect: { answer: refuse, rule: host-cpus }
  - name: a guest that runs already is left alone
    facts: { workspace: { state: running }, host: { memory: 100 } }
    expect: allow
  - name: unless it is given more
    facts: { workspace: { state: running }, plan: { effects: [{ kind: set, subject: cpus }], workspace: { cpus: 3 } } }
    expect: { answer: refuse, rule: host-cpus }
  - name: the supervisor passes
    facts: { request: { caller: agent }, host: { memory: 100 } }
    expect: allow
