hook: shutdown
facts:
  request: { verb: stop, purpose: stop, force: false, never_force: false }
  workspace:
    name: dev
    state: running
    adopted: false
    labels: {}
    has_acpi: true
    has_agent_channel: true
    agent_connected: false
    disks: [&root { role: root, read_only: false, survives: true }]

cases:
  - name: the power button is pressed again and again for two minutes
    expect: { answer: graceful, methods: [acpi], resend: 3s, timeout: 2m }
  - name: a connected agent is asked first
    facts: { workspace: { agent_connected: true } }
    expect: { answer: graceful, methods: [agent, acpi] }
  - name: without ACPI the agent is tried even before it connects
    facts: { workspace: { has_acpi: false } }
    expect: { answer: graceful, methods: [agent] }
  - name: the power button is tried when ACPI is unknown
    facts: { workspace: { has_acpi: null } }
    expect: { answer: graceful, methods: [acpi] }
  - name: the spec's timeout beats the setting
    settings: { timeout: 1h }
    facts: { workspace: { stop_timeout_ms: 600000 } }
    expect: { answer: graceful, timeout: 10m }
  - name: the caller's timeout beats the spec's
    facts: { request: { timeout_ms: 1500 }, workspace: { stop_timeout_ms: 600000 } }
    expect: { answer: graceful, timeout: 1500ms }
  - name: the times are settings
    settings: { timeout: 1h30m, resend: 0.5s }
    expect: { answer: graceful, resend: 500ms, timeout: 90m }
  - name: the button can be pressed just once
    settings: { press_once: true }
    expect: { answer: graceful, resend: never }
  - name: a resend of zero is rejected
    settings: { resend: 0s }
    expect: { answer: invalid-settings, reason: press_once }
  - name: a time without a unit is rejected
    settings: { timeout: "30" }
    expect: { answer: invalid-settings, reason: not a duration }
  - name: a timeout that the agent would not take is rejected at load
    settings: { timeout: 400d }
    expect: { answer: invalid-settings, reason: at most a year }

  - name: --force is granted, data or not
    facts:
      request: { force: true }
      workspace: &with-data
        disks: [*root, { role: managed, serial: home, read_only: false, survives: true }]
    expect: force
  - name: --force is refused for a protected workspace
    facts: { request: { force: true }, workspace: &protected { labels: { protected: "true" } } }
    expect:
      answer: refuse
      reason: >-
        shut it down from inside, or remove the label with `hostler label dev protected-`,
        then cut the power with `hostler stop dev --force`
  - name: a saved guest cannot be shut down from inside
    facts: { request: { force: true }, workspace: { state: saved, <<: *protected } }
    expect: { answer: refuse, reason: cutting the power; remove the label }
  - name: a protected workspace is still asked to shut down
    facts: { workspace: *protected }
    expect: graceful
  - name: --hibernate is granted
    facts: { request: { hibernate: true } }
    expect: hibernate
  - name: only a stop hibernates
    facts: { request: { hibernate: true, purpose: rebuild } }
    expect: graceful

  - name: a guest that cannot be asked is forced when nothing can be lost
    facts: { workspace: &deaf { has_acpi: false, has_agent_channel: false } }
    expect: force
  - name: a guest that cannot be asked keeps running when it has data
    facts: { workspace: { <<: [*deaf, *with-data] } }
    expect: { answer: refuse, reason: "from inside, or cut the power with `hostler stop dev --force`" }

  - name: a crashed guest is powered off, data or not
    facts: { workspace: { state: crashed, <<: *with-data } }
    expect: force
  - name: a crashed guest is left with --never-force
    facts: { request: { never_force: true }, workspace: { state: crashed } }
    expect: { answer: refuse, reason: "was given; cut the power with `hostler stop dev --force`" }
  - name: a crashed guest is left when protected, and nobody is told to log in to it
    facts: { workspace: { state: crashed, <<: *protected } }
    expect: &unprotect
      answer: refuse
      reason: >-
        ; remove the label with `hostler label dev protected-`, then cut the power with `hostler stop dev --force`
  - name: the remedy lifts the label even if something else forbids force first
    facts: { request: { never_force: true }, workspace: { state: crashed, <<: *protected } }
    expect: *unprotect
  - name: a crashed guest is left when its spec says never
    facts: { workspace: { state: crashed, stop_force: never } }
    expect: { answer: refuse, reason: '"never"; cut the power with `hostler stop dev --force`' }
  - name: a crashed guest is not powered off in place of hibernating
    facts: { request: { hibernate: true }, workspace: { state: crashed } }
    expect: { answer: refuse, reason: "cannot hibernate; cut the power with `hostler stop dev --force`" }
  - name: a crashed guest that another plugin has asked to shut down gets the same remedy
    hook: escalate
    facts: { workspace: { state: crashed, <<: *with-data } }
    expect: { answer: give-up, reason: "`home`; cut the power with `hostler stop dev --force`" }
  - name: a name is quoted for the shell
    facts: { workspace: { name: "Ada's VM", state: crashed, stop_force: never } }
    expect:
      answer: refuse
      reason: >-
        `hostler stop 'Ada'\''s VM' --force`

  - name: saved memory is discarded when nothing can be lost
    facts: { request: { purpose: rebuild }, workspace: { state: saved } }
    expect: force
  - name: a saved guest with data is restored and shut down
    facts: { request: { purpose: rebuild }, workspace: { state: saved, <<: *with-data } }
    expect: { answer: graceful, methods: [acpi] }

  - name: an undo waits ten seconds
    facts: { request: { undoing: true, timeout_ms: 600000 }, workspace: { stop_force: after-timeout, <<: *with-data } }
    expect: { answer: graceful, timeout: 10s }
  - name: an undo that may not force waits the full time
    facts: { request: { undoing: true }, workspace: *protected }
    expect: { answer: graceful, timeout: 2m }
  - name: an undo that the spec forbids to force waits the spec's time
    facts: { request: { undoing: true }, workspace: { stop_force: never, stop_timeout_ms: 600000 } }
    expect: { answer: graceful, timeout: 10m }
  - name: an undo forces despite data
    hook: escalate
    facts: { request: { undoing: true }, workspace: *with-data }
    expect: force
  - name: an undo does not force when the spec says never
    hook: escalate
    facts: { request: { undoing: true }, workspace: { stop_force: never } }
    expect: { answer: give-up, reason: stop.force = "never" }
  - name: nor does it force a new root that has crashed or cannot be asked
    facts: { request: { undoing: true }, workspace: { state: crashed, stop_force: never, <<: *deaf } }
    expect: refuse
  - name: the caller's --force beats the spec in an undo too
    facts: { request: { undoing: true, force: true }, workspace: { stop_force: never } }
    expect: force
  - name: an undo does not force a protected workspace
    hook: escalate
    facts: { request: { undoing: true }, workspace: *protected }
    expect: give-up
  - name: an undo does not override --never-force
    hook: escalate
    facts: { request: { undoing: true, never_force: true } }
    expect: give-up

  - name: with only a root, a late guest is forced
    hook: escalate
    expect: force
  - name: with data, a late guest keeps running
    hook: escalate
    facts: { workspace: *with-data }
    expect: { answer: give-up, reason: "disk `home`; shut it down from inside, or cut the power with `hostler stop dev --force`" }
  - name: read-only disks and disks that are being deleted are not data
    hook: escalate
    facts:
      workspace:
        disks:
          - { role: external, read_only: true, survives: true }
          - { role: managed, read_only: false, survives: false }
    expect: force
  - name: the root of an adopted domain is data
    hook: escalate
    facts: { workspace: { adopted: true } }
    expect: give-up
  - name: the spec can allow force despite data
    hook: escalate
    facts: { workspace: { stop_force: after-timeout, <<: *with-data } }
    expect: force
  - name: the spec can forbid force
    hook: escalate
    facts: { workspace: { stop_force: never } }
    expect: give-up
  - name: --force beats the spec
    hook: escalate
    facts: { request: { force: true }, workspace: { stop_force: never } }
    expect: force
  - name: protection beats the spec
    hook: escalate
    facts: { workspace: { stop_force: after-timeout, <<: *protected } }
    expect: give-up
  - name: --never-force beats the spec
    hook: escalate
    facts: { request: { never_force: true }, workspace: { stop_force: after-timeout } }
    expect: give-up
  - name: unknown disks are not forced
    hook: escalate
    facts: { workspace: { disks: null } }
    expect: give-up
  - name: a disk of which nothing is known is data
    hook: escalate
    facts: { workspace: { disks: [{}] } }
    expect: give-up
  - name: unknown labels are not forced
    hook: escalate
    facts: { workspace: { labels: null } }
    expect: give-up
