# Passes, and needs no API key. A model wrote and labelled the messages.
name: intents

candidate:
  python: classifier.py:classify
  prompt: "{{ message }}"

datasets:
  - file: messages.csv

checks:
  - name: intent
    label: "{{ intent }}"
    options: [book, change, cancel, question]

slices:
  english: {lang: en}
  japanese: {lang: ja}

gate:
  overall:
    pass_rate: 0.75
    checks:
      intent:
        classes:
          cancel: {min_recall: 0.7, min_precision: 0.7}
          change: {min_f1: 0.7}
