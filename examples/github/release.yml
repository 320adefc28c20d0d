# suite.yaml has the open cases. release.yaml is the same suite with the sealed holdout added.
# requirements.txt installs Tallystick from your copy of its repository.
name: Release
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read

jobs:
  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install -r requirements.txt
      - run: tallystick run suite.yaml --stop-early --max-cost 20 --markdown "$GITHUB_STEP_SUMMARY"
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}

  sign:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    environment: release
    concurrency: release  # One at a time, so that each run sees what the last one spent.
    permissions:
      contents: write
    outputs:
      commit: ${{ steps.record.outputs.commit }}
    steps:
      - uses: actions/checkout@v4
        with: {ref: main}
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install -r requirements.txt
      - name: Restore the ledger, which alone knows the earlier attempts on open cases
        uses: actions/cache/restore@v4
        with:
          path: .tallystick
          key: ledger-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ledger-
      - run: tallystick run release.yaml --markdown "$GITHUB_STEP_SUMMARY"
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          TALLYSTICK_HOLDOUT_KEY: ${{ secrets.TALLYSTICK_HOLDOUT_KEY }}
      - name: Sign
        run: |
          umask 077
          printf '%s\n' "$SIGNING_KEY" > "$RUNNER_TEMP/release.pem"
          tallystick release sign latest --key "$RUNNER_TEMP/release.pem" --by ci \
            --out "releases/$GITHUB_RUN_ID.json"
        env:
          SIGNING_KEY: ${{ secrets.TALLYSTICK_SIGNING_KEY }}
      - name: Keep the ledger, after a failed run too
        if: always()
        uses: actions/cache/save@v4
        with:
          path: .tallystick
          key: ledger-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Commit the history, which a failed run has also spent from
        id: record
        if: always()
        run: |
          mkdir -p releases
          git add tallystick.history releases
          git commit -m "Record a release run"
          git pull --no-rebase --no-edit
          git push
          echo "commit=$(git rev-parse HEAD)" >> "$GITHUB_OUTPUT"
        env:
          GIT_COMMITTER_NAME: ci
          GIT_COMMITTER_EMAIL: ci@example.com
          GIT_AUTHOR_NAME: ci
          GIT_AUTHOR_EMAIL: ci@example.com

  deploy:
    needs: sign
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ needs.sign.outputs.commit }}
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install -r requirements.txt
      - run: tallystick release verify "releases/$GITHUB_RUN_ID.json" --key release.pub.pem
      - run: ./deploy.sh
