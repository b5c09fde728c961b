# Judges every claim from the committed fixtures. It needs no GPU, no torch and no model.
name: claims

on: [push, pull_request]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install -r requirements-claims.txt
      - run: layerclaims fetch
        continue-on-error: true # the gate says whether what is missing was required
      - run: pytest tests/claims -q --claims-gate --junitxml=reports/latest/junit.xml
      - name: Post the summary
        if: ${{ !cancelled() && hashFiles('reports/latest/summary.md') != '' }}
        run: cat reports/latest/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: results
          path: reports/latest/
