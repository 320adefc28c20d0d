# Passes, and needs no API key.
name: triage

candidate:
  python: router.py:route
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
