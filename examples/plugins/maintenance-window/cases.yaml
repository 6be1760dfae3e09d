# 1799532000 is Saturday 9 January 2027, 22:00 UTC.
settings: { days: [sat], start: "22:00", hours: 4 }
facts:
  plan: { disruption: shutdown }

cases:
  - name: a second early is refused, with the time of the opening
    facts: { request: { time: 1799531999 } }
    expect: { answer: refuse, reason: "from sat 2027-01-09 22:00+00:00" }
  - name: the window opens on time
    facts: { request: { time: 1799532000 } }
    expect: { answer: allow, log: it is sat }
  - name: it stays open past midnight
    facts: { request: { time: 1799546399 } }
    expect: { answer: allow, log: it is sun }
  - name: it closes on time, until next week
    facts: { request: { time: 1799546400 } }
    expect: { answer: refuse, reason: "2027-01-16" }
  - name: it follows local time
    settings: { utc_offset: -5 }
    facts: { request: { time: 1799532000 } }
    expect: { answer: refuse, reason: "22:00-05:00" }
  - name: live changes need no window
    facts: { plan: { disruption: live } }
    expect: allow
  - name: stops can be let through
    settings: { from_disruption: reimage }
    expect: allow
  - name: an unknown time is outside every window
    expect: refuse
  - name: a day must be one of the seven
    settings: { days: [saturday] }
    expect: { answer: invalid-settings, reason: "mon, tue" }
  - name: a start must be a time of day
    settings: { start: "25:00" }
    expect: { answer: invalid-settings, reason: time of day }
