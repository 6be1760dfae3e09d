facts:
  request: { max_disruption: live, eject: false }
  workspace: { name: dev, state: running }
  iso: { name: installer, event: replace, tray_locked: false, booted_from: false }

cases:
  - name: an idle drive is swapped live
    expect: live
  - name: a guest with a locked tray is asked to open it first
    facts: { iso: { tray_locked: true }, request: { max_disruption: shutdown } }
    expect: live
  - name: a guest that booted from the ISO keeps it
    facts: { iso: { booted_from: true } }
    expect: { answer: next-boot, reason: "the ISO `installer`; to apply the change now, run `hostler restart dev`" }
  - name: a higher ceiling allows a restart too
    facts: { iso: { booted_from: true }, request: { max_disruption: destroy } }
    expect: restart
  - name: an unknown ceiling allows no restart
    facts: { iso: { booted_from: true }, request: null }
    expect: next-boot
  - name: a stopped guest holds nothing
    facts: { workspace: { state: "off" }, iso: { booted_from: true } }
    expect: live
  - name: a saved guest wakes with its old medium
    facts: { workspace: { state: saved } }
    expect: next-boot
  - name: a tray that does not open waits for the next boot
    facts: { iso: { event: locked } }
    expect: { answer: next-boot, reason: "run `hostler restart dev`" }
  - name: a tray that does not open restarts the guest if the ceiling allows
    facts: { iso: { event: locked }, request: { max_disruption: shutdown } }
    expect: restart
  - name: an ISO in use is not removed
    facts: { iso: { event: remove } }
    expect: { answer: refuse, reason: "run `hostler iso rm installer --eject`" }
  - name: --eject removes it
    facts: { iso: { event: remove }, request: { eject: true } }
    expect: live
  - name: --eject does not open a locked tray
    facts: { iso: { event: locked, ejecting: true }, request: { eject: true } }
    expect: next-boot
  - name: a missing ISO refuses the start
    facts: { iso: { event: missing } }
    expect: { answer: refuse, reason: "`installer` is missing" }
  - name: a workspace that exists can have its drives emptied
    facts: { iso: { event: missing }, workspace: { state: "off" } }
    expect: { answer: refuse, reason: "empty the drives with `hostler iso eject dev`" }
  - name: one that is yet to be created has only its spec
    facts: { iso: { event: missing }, workspace: { state: absent } }
    expect: { answer: refuse, reason: "leave it out of the spec's `cdroms`" }
  - name: another tool's medium is not the catalogue's to bring back
    facts: { iso: { event: missing, name: /srv/tools.iso } }
    expect: { answer: refuse, reason: is missing; put the file back }
  - name: an unknown event is refused
    facts: { iso: { event: null } }
    expect: refuse

  - name: a missing ISO can leave the drive empty
    settings: { when_missing: boot-empty }
    facts: { iso: { event: missing } }
    expect: live
  - name: trays can be forced
    settings: { when_busy: force-tray }
    facts: { iso: { event: locked } }
    expect: force-tray
  - name: restarts can be ruled out
    settings: { when_busy: next-boot }
    facts: { iso: { event: locked }, request: { max_disruption: shutdown } }
    expect: next-boot
  - name: a busy drive can refuse the change
    settings: { when_busy: refuse }
    facts: { iso: { event: locked } }
    expect: { answer: refuse, reason: "unmount it in the guest, or stop the guest with `hostler stop dev`" }
  - name: unmounting is not advised to a guest that booted from the ISO
    settings: { when_busy: refuse }
    facts: { iso: { booted_from: true } }
    expect: { answer: refuse, reason: "`installer`; stop the guest with `hostler stop dev`" }
  - name: a wrong word lists the right ones
    settings: { when_busy: reboot }
    expect: { answer: invalid-settings, reason: next-boot }
