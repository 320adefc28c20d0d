# yaml-language-server: $schema=suite.schema.json
name: starter

candidate:
  # To test Claude, set ANTHROPIC_API_KEY and replace the next line with:  model: claude-sonnet-5-6
  python: starter_agent.py:answer
  prompt: "{{ question }}\nReply with the number only."

datasets:
  - file: cases.csv

checks:
  - number: "{{ answer }}"

slices:
  english: {lang: en}
  japanese: {lang: ja}

# A pass_rate must hold with 95% confidence, so a higher bar needs more cases: 0.75 needs 11, and 0.9 needs 29.
gate:
  overall: {pass_rate: 0.75}
  english: {max_failures: 0}
  japanese: {max_failures: 0}
