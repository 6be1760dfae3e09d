facts:
  request: { verb: start, caller: "unix:ada" }
  workspace: { spec: { image: /srv/own.qcow2 } }
  plan: { effects: [], workspace: { spec: { image: /srv/own.qcow2 } } }
cases:
  - name: a workspace is not created from another image
    facts: { plan: { effects: [{ kind: create }] } }
    expect: refuse
  - name: it is created from a listed one
    facts: { plan: { effects: [{ kind: create }], workspace: { spec: { image: debian-13 } } } }
    expect: allow
  - name: it does not change to another image
    facts: { workspace: { spec: { image: debian-13 } } }
    expect: refuse
  - name: an older workspace keeps its image
    expect: allow
  - name: an adopted domain has no image
    facts: { request: { verb: adopt }, plan: { workspace: { spec: { image: null } } } }
    expect: allow
