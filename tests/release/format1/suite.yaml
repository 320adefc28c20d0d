name: format1
candidate:
  python: agent.py:answer
  system: {file: system.md}
  prompt: "{{ question }}"
datasets:
  - {file: cases.jsonl, role: regression}
  - holdout.sealed
checks:
  - equals: "{{ answer }}"
gate:
  holdout: {pass_rate: 0.6}
  regression: {max_failures: 0}
