# Sharded performance CI, gated on earlier nights. Copy it to .github/workflows/ in a repository
# that holds benchfleet, and put the label of your runners in both `runs-on: [self-hosted]`.
# They must be alike and otherwise idle. GitHub's own are neither, and fail this gate on unchanged
# code: there, use github-workflow.yml.
# Pull requests from forks are left out, since they would run a stranger's code on your runners. A
# fork can edit this file too, so also require approval for all outside contributors' workflows.
name: benchmarks

on:
  pull_request:
  schedule:
    - cron: "0 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  plan:
    if: ${{ !github.event.pull_request || github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-latest
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11", cache: pip}
      - run: pip install .
      - name: Fetch the last scheduled run
        uses: actions/cache/restore@v4
        with: {path: baseline, key: "benchfleet-${{ github.run_id }}", restore-keys: benchfleet-}
      - name: Plan
        id: plan
        run: |
          mkdir -p baseline
          matrix=$(benchfleet plan --suite smoke --total-partitions 4 --history baseline \
            --save plan.json --format github-matrix)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v4
        with: {name: plan, path: plan.json, overwrite: true}

  shard:
    needs: plan
    if: ${{ !github.event.pull_request || github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: [self-hosted, linux]
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11", cache: pip}
      - run: pip install .
      - uses: actions/download-artifact@v4
        with: {name: plan}
      - name: Run one partition
        env:
          PARTITION: ${{ matrix.partition_id }}
        run: >-
          benchfleet run --plan plan.json --partition-id "$PARTITION"
          --run-id "ci-$GITHUB_RUN_ID" --results "shards/$PARTITION"
      - uses: actions/upload-artifact@v4
        if: always()
        with: {name: "shard-${{ matrix.partition_id }}", path: shards, overwrite: true}

  gate:
    # Also after a shard has failed, so that what it lost is named.
    needs: shard
    if: ${{ !cancelled() && needs.shard.result != 'skipped' }}
    # --confirm measures, so it needs a runner like the shards', and the baseline's commit.
    runs-on: [self-hosted, linux]
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11", cache: pip}
      - run: pip install .
      - uses: actions/download-artifact@v4
        with: {pattern: shard-*, path: shards, merge-multiple: true}
      - uses: actions/cache/restore@v4
        with: {path: baseline, key: "benchfleet-${{ github.run_id }}", restore-keys: benchfleet-}
      - name: Merge
        run: |
          benchfleet merge shards/* --results results
          benchfleet summary results --format markdown >> "$GITHUB_STEP_SUMMARY"
      - name: Gate
        run: |
          if [ -d baseline ] && [ -n "$(ls baseline)" ]; then
            benchfleet gate --actual results --expected baseline --allow improved,new \
              --confirm --budget 1800 \
              --format markdown >> "$GITHUB_STEP_SUMMARY"
          else
            echo "There is no baseline yet: the first scheduled run makes it." >> "$GITHUB_STEP_SUMMARY"
          fi
      - uses: actions/upload-artifact@v4
        if: always()
        with: {name: results, path: results, overwrite: true}
      - name: Add a scheduled run to the baseline
        id: keep
        if: ${{ !cancelled() && github.event_name == 'schedule' }}
        run: benchfleet merge results --results baseline
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && steps.keep.outcome == 'success' }}
        with: {path: baseline, key: "benchfleet-${{ github.run_id }}"}
