"""The console's words in Japanese, by their English."""

WORDS = {
    "Inbox": "承認待ち",
    "Needs attention": "要確認",
    "Runs": "評価",
    "Judges": "ジャッジ",
    "Releases": "リリース",
}
