facts:
  request: { caller: "tls:coder" }
  workspace: { labels: { protected: "true" } }
  plan: { workspace: { labels: { protected: "true" } } }
cases:
  - name: a plan that keeps the label passes
    expect: allow
  - name: the label is not removed
    facts: { plan: { workspace: { labels: { protected: null } } } }
    expect: refuse
  - name: in whichever letters it is written
    facts: { workspace: { labels: { protected: "True" } }, plan: { workspace: { labels: { protected: null } } } }
    expect: refuse
  - name: nor changed
    facts: { plan: { workspace: { labels: { protected: "no" } } } }
    expect: refuse
  - name: the workspace is not deleted or released
    facts: { plan: { workspace: null } }
    expect: refuse
  - name: a named caller removes it
    facts: { request: { caller: "tls:admin" }, plan: { workspace: { labels: { protected: null } } } }
    expect: allow
