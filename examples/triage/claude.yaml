# Needs ANTHROPIC_API_KEY, and makes 100 short calls.
name: triage-claude

candidate:
  model: claude-haiku-5-5
  effort: low
  system: {file: system.md}
  prompt: "{{ ticket }}"

datasets:
  - file: tickets.csv

checks:
  - choice: "{{ team }}"
    options: [returns, shipping, billing, account, product]

slices:
  english: {lang: en}
  japanese: {lang: ja}

gate:
  overall: {pass_rate: 0.80}
  english: {pass_rate: 0.80}
  japanese: {pass_rate: 0.80, min_valid_n: 25}
