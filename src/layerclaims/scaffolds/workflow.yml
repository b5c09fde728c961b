# Judges every claim from the committed fixtures. It needs no GPU, no torch and no model.
name: "claims"

on: [push, pull_request, merge_group]

permissions:
  contents: read

env:
  PROJECT: "." # the folder that holds preregistration/

jobs:
  gate:
    name: "claims" # the status check to require
    runs-on: ubuntu-latest
    defaults:
      run:
        working-directory: ${{ env.PROJECT }}
    steps:
      - uses: actions/checkout@v6
        with:
          lfs: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install -r requirements-claims.txt
      - run: layerclaims fetch
        continue-on-error: true # the gate says whether what is missing was required
      - run: pytest tests/claims -q --claims-gate --junitxml=reports/latest/junit.xml
      - name: Post the summary
        if: ${{ !cancelled() }}
        run: cat reports/latest/summary.md >> "$GITHUB_STEP_SUMMARY"
        continue-on-error: true
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: results
          path: ${{ env.PROJECT }}/reports/latest/
