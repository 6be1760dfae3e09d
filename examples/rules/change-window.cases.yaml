facts:
  # Monday 2027-01-04, 21:30 in Berlin.
  request: { verb: rebuild, caller: "unix:ada", time: 1799094600 }
  workspace: { labels: { env: prod } }
  plan: { disruption: reimage }
cases:
  - name: production is not rebuilt on a weekday's evening
    expect: refuse
  - name: it is at 22:00
    facts: { request: { time: 1799096400 } }
    expect: allow
  - name: it is on Sunday
    facts: { request: { time: 1799008200 } }
    expect: allow
  - name: a live change passes
    facts: { request: { verb: attach-disk }, plan: { disruption: live } }
    expect: allow
  - name: a stop passes
    facts: { request: { verb: stop }, plan: { disruption: shutdown } }
    expect: allow
  - name: the supervisor restarts a crashed guest
    facts: { request: { verb: start, caller: agent }, plan: { disruption: shutdown } }
    expect: allow
  - name: other workspaces are rebuilt at any time
    facts: { workspace: { labels: { env: test } } }
    expect: allow
