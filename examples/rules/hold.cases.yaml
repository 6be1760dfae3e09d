facts:
  request: { verb: rebuild, caller: "unix:bob" }
  workspace: { labels: { hold: ada } }
  plan: { disruption: reimage, workspace: {} }
cases:
  - name: a workspace on hold is not rebuilt
    expect: refuse
  - name: any other is
    facts: { workspace: { labels: { hold: null } } }
    expect: allow
  - name: the label can be removed
    facts: { request: { verb: label }, plan: { disruption: none } }
    expect: allow
  - name: a stop passes
    facts: { request: { verb: stop }, plan: { disruption: shutdown } }
    expect: allow
  - name: the supervisor restarts a crashed guest
    facts: { request: { verb: start, caller: agent }, plan: { disruption: shutdown } }
    expect: allow
  - name: a release, which would drop the label, is refused
    facts: { request: { verb: release }, plan: { disruption: none, workspace: null } }
    expect: refuse
