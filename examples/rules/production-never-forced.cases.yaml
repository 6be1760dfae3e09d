hook: shutdown
facts:
  request: { purpose: stop, force: false, hibernate: false }
  workspace: { state: running, labels: { env: prod } }
cases:
  - name: a plain stop asks the guest
    expect: graceful
  - name: a saved guest is woken and asked
    facts: { workspace: { state: saved } }
    expect: graceful
  - name: a forced stop is refused
    facts: { request: { force: true } }
    expect: refuse
  - name: a guest that misses its deadline keeps running
    hook: escalate
    expect: give-up
  - name: it can hibernate
    facts: { request: { hibernate: true } }
    expect: abstain
  - name: a crashed guest is left to the bundled policy
    facts: { workspace: { state: crashed } }
    expect: abstain
  - name: so is any other workspace
    hook: escalate
    facts: { workspace: { labels: { env: test } } }
    expect: abstain
