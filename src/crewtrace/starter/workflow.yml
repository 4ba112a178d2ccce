# Runs the crew and checks its traces against the rules. In the repository's settings, add:
#   the variable CREWTRACE_SOURCE, where to install crewtrace from: git+https://HOST/PATH@COMMIT,
#     or the URL of a wheel. It is not on PyPI, so never install it by its bare name.
#   the secret OPENAI_API_KEY, or your provider's key in its place below.
name: crewtrace

on:
  pull_request:
  schedule:
    - cron: "17 3 * * *" # nightly: a provider can change a model under you
  push:
    tags: ["v*"] # before a release
  workflow_call: # lets a release workflow wait for this one
    secrets:
      OPENAI_API_KEY:
        required: false
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    # A pull request from a fork gets no secrets, so its crew cannot run.
    if: ${{ !github.event.pull_request.head.repo.fork }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      CREWAI_DISABLE_TELEMETRY: "true"
      CREWAI_TRACING_ENABLED: "false"
      UV_NO_SYNC: "1" # `crewai run` keeps what the install step chose
      # .env is not in git, so copy its other settings here, such as MODEL.
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7

      - name: Install
        env:
          CREWTRACE_SOURCE: ${{ vars.CREWTRACE_SOURCE }}
        run: |
          : "${CREWTRACE_SOURCE:?Set this repository variable. See the top of the workflow file.}"
          uv venv --python 3.12
          %INSTALL%
          uv pip install "crewtrace @ $CREWTRACE_SOURCE"
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"

      %STEPS%
      - name: Keep the reports
        if: ${{ !cancelled() && steps.check.outcome != 'skipped' }}
        uses: actions/upload-artifact@v7
        with:
          name: crewtrace
          retention-days: 14
          path: |
            report.html
            junit.xml
