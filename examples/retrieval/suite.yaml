# Passes, and needs no API key. A model wrote the articles and the questions, and labelled them.
name: help-search

candidate:
  python: search.py:answer
  prompt: "{{ question }}"

datasets:
  - file: questions.csv

checks:
  - retrieval: "{{ relevant }}"
    k: 3

slices:
  english: {lang: en}
  japanese: {lang: ja}

gate:
  overall:
    scores:
      retrieval.recall: {min_mean: 0.75}
      retrieval.ndcg: {min_mean: 0.7}
  japanese:
    scores:
      retrieval.recall: {min_mean: 0.65}
