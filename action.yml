name: benchfleet
description: Compares a pull request with its base on one runner, and keeps one comment up to date.

inputs:
  flags:
    description: Flags for `benchfleet compare`, such as --zoo bench or --only 'script:train.py'.
    required: true
  working-directory:
    description: The folder of your checkout in which to run it.
    default: .
  name:
    description: The comment's heading. Jobs with different names keep separate comments.
    default: Benchmarks
  token:
    description: "For the comment. It needs `pull-requests: write`."
    default: ${{ github.token }}
  results:
    description: Where to store the results. By default that is outside the checkout.
    default: ""

outputs:
  results:
    description: The folder of results, for an artifact.
    value: ${{ steps.compare.outputs.results }}

runs:
  using: composite
  steps:
    - name: Install benchfleet
      shell: bash
      run: python -c 'import benchfleet' 2> /dev/null || python -m pip install "$GITHUB_ACTION_PATH"
    # The token is kept out of this step, which runs the pull request's code.
    - name: Compare
      id: compare
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        FLAGS: ${{ inputs.flags }}
        NAME: ${{ inputs.name }}
        RESULTS: ${{ inputs.results }}
      run: python "$GITHUB_ACTION_PATH/scripts/pull_request.py" compare
    - name: Comment
      if: ${{ !cancelled() && steps.compare.outputs.report }}
      shell: bash
      env:
        NAME: ${{ inputs.name }}
        REPORT: ${{ steps.compare.outputs.report }}
        TOKEN: ${{ inputs.token }}
      run: python "$GITHUB_ACTION_PATH/scripts/pull_request.py" comment
