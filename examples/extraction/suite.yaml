# Passes, and needs no API key. A model wrote and labelled the emails.
name: orders

candidate:
  python: extractor.py:extract
  prompt: "{{ email }}"

datasets:
  - file: emails.jsonl

checks:
  - name: order
    fields: "{{ expected }}"
    in_order: false

slices:
  english: {lang: en}
  japanese: {lang: ja}

gate:
  overall:
    checks:
      order:
        fields:
          order: {min_precision: 0.9}
          items.quantity: {min_f1: 0.75}
          deliver_by: {min_recall: 0.65}
