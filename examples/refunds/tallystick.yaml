app: agent.py:guard

approvers:
  finance: [finance-lead, controller]

policy:
  - {tool: refund, when: "args.cents > 100000", then: deny, reason: Above the refund limit}
  - {tool: refund, when: "args.cents > 5000", then: ask, approvers: finance, reason: Refunds over $50 need finance}
  - {tool: refund, then: allow}

limits:
  - {tool: refund, sum: args.cents, max: 50000, per: resource, every: 1d}

# Until the suite has passed and its release is signed, every write waits for a person.
require_release: {suite: refunds, key: release.pub.pem}
