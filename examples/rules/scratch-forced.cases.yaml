facts:
  request: { purpose: stop, never_force: false, hibernate: false }
  workspace: { labels: { env: scratch } }
cases:
  - name: a scratch machine is forced
    expect: force
  - name: any other is left to the bundled policy
    facts: { workspace: { labels: { env: test } } }
    expect: abstain
  - name: so is one whose caller forbids force
    facts: { request: { never_force: true } }
    expect: abstain
  - name: or whose spec does
    facts: { workspace: { stop_force: never } }
    expect: abstain
  - name: or that is to hibernate
    facts: { request: { hibernate: true } }
    expect: abstain
  - name: or that is protected
    facts: { workspace: { labels: { protected: "True" } } }
    expect: abstain
