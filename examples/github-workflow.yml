# Does a pull request slow your models? Copy this to .github/workflows/, and set the variables.
# Hosted runners differ from one job to the next, so no time is carried between jobs: the change and
# its base take turns on one runner.
name: benchmarks

on: pull_request

permissions:
  contents: read

env:
  # For pip: benchfleet's folder, wheel or git URL, and whatever your models import.
  PACKAGES: ./candidate
  # The folder of your models.
  ZOO: my_zoo
  # The folder from which they import your own code, such as src. Each arm gets its own copy.
  SOURCE: .
  # What is undecided when the budget is spent is inconclusive, and fails the job with the budget
  # that it needs. --allow inconclusive lets it through.
  FLAGS: --backend inductor --budget 1800

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      # The change as merged, and its first parent, so that the two differ by the change alone.
      - uses: actions/checkout@v4
        with: {path: candidate, fetch-depth: 2}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - name: Install
        run: xargs pip install <<< "$PACKAGES"
      - name: Compare
        run: |
          if [ ! -d "candidate/$ZOO" ] || [ ! -d "candidate/$SOURCE" ]; then
            echo "ZOO ($ZOO) and SOURCE ($SOURCE) must be folders of this repository." >> "$GITHUB_STEP_SUMMARY"
            exit 2
          fi
          git -C candidate worktree add --detach ../baseline HEAD^1
          # The pull request that adds the zoo has only new models.
          if [ ! -d "baseline/$ZOO" ]; then
            echo "The base has no $ZOO to compare with." >> "$GITHUB_STEP_SUMMARY"
            exit 0
          fi
          read -ra flags <<< "$FLAGS"
          benchfleet compare --executor local "${flags[@]}" \
            --baseline-zoo "baseline/$ZOO" --baseline-env "PYTHONPATH=$PWD/baseline/$SOURCE" \
            --candidate-zoo "candidate/$ZOO" --candidate-env "PYTHONPATH=$PWD/candidate/$SOURCE" \
            --format markdown >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with: {name: results, path: results, overwrite: true}
