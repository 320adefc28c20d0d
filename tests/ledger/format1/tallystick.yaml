ledger: ledger.db
retention: forever
policy:
  - {tool: pay, when: "args.cents > 5000", then: deny}
  - {tool: pay, then: allow}
