# Its overall rate clears the bar, and its Japanese slice blocks it.
name: triage-by-word

candidate:
  python: router.py:route_by_word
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
