# Does a pull request slow your models? Copy this to .github/workflows/, and set the marked lines.
# Hosted runners differ from one job to the next, so no time is carried between jobs: the change and
# its base take turns on one runner.
name: benchmarks

on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: benchmarks-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      # With two commits, the base is there, and the checkout need not keep the token.
      - uses: actions/checkout@v4
        with: {fetch-depth: 2, persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      # Set this: install whatever your models import.
      - run: pip install --editable .
      # Set this: benchfleet's repository, and a commit or tag of it.
      - uses: OWNER/benchfleet@main
        id: benchmarks
        with:
          # Set this: your models. What is undecided when the budget is spent fails the job, unless
          # you add --allow inconclusive.
          flags: --zoo my_zoo --explain --budget 1800
      - uses: actions/upload-artifact@v4
        if: always() && steps.benchmarks.outputs.results
        with:
          name: results
          path: ${{ steps.benchmarks.outputs.results }}
          overwrite: true
