- name: Run and check the golden set
  id: check
  env:
    OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
  run: |
    flags=()
    if [ -f baseline.json ]; then flags+=(--baseline baseline.json); fi
    # A pull request pays only for what it changed. Other runs are fresh, to see a provider's drift.
    recordings=%RECORDINGS%
    if [ "$GITHUB_EVENT_NAME" = pull_request ] && [ -d "$recordings" ]; then
      flags+=(--reuse "$recordings")
    fi
    %COMMAND% --repeat auto "${flags[@]}" -o report.html -o junit.xml
