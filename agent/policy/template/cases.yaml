# Each case gives only the facts that matter. The plugin sees every other fact as unknown.
cases:
  - name: a workspace on hold is not stopped
    facts:
      workspace: { labels: { hold: alice } }
      plan: { disruption: shutdown }
    expect: { answer: refuse, reason: on hold for alice }

  - name: a workspace on hold takes live changes
    facts:
      workspace: { labels: { hold: alice } }
      plan: { disruption: live }
    expect: allow

  - name: any other workspace can be deleted
    facts:
      plan: { disruption: destroy }
    expect: allow

  - name: the label is a setting
    settings: { label: freeze }
    facts:
      workspace: { labels: { freeze: release } }
      plan: { disruption: reimage }
    expect: refuse
