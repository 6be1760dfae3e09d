facts:
  request: { verb: start, caller: "unix:ada" }
  plan: { effects: [], workspace: { labels: {} } }
cases:
  - name: a new workspace needs an owner
    facts: { plan: { effects: [{ kind: create }] } }
    expect: refuse
  - name: so does an adopted one
    facts: { request: { verb: adopt }, plan: { effects: [{ kind: adopt }] } }
    expect: refuse
  - name: with one it is created
    facts: { plan: { effects: [{ kind: create }], workspace: { labels: { owner: ada } } } }
    expect: allow
  - name: the label is not removed
    facts: { request: { verb: label }, workspace: { labels: { owner: ada } } }
    expect: refuse
  - name: an older workspace without it still starts
    expect: allow
  - name: a stop passes, although it adopts the domain on the way
    facts: { request: { verb: stop }, plan: { effects: [{ kind: adopt }] } }
    expect: allow
  - name: a delete passes
    facts: { request: { verb: delete }, workspace: { labels: { owner: ada } }, plan: { workspace: null } }
    expect: allow
