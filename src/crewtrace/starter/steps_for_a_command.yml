- name: Run the crew
  id: crew
  env:
    OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
    # Repeats tell a regression from noise, and cost tokens.
    REPEATS: ${{ github.event_name == 'pull_request' && 1 || 3 }}
  run: |
    for _ in $(seq "$REPEATS"); do
      crewtrace run --experiment "ci-$GITHUB_RUN_ID" -- %COMMAND%
    done

- name: Check the rules
  id: check
  if: ${{ !cancelled() && steps.crew.outcome != 'skipped' }} # a crash is reported too
  run: |
    baseline=()
    if [ -f baseline.json ]; then baseline=(--baseline baseline.json); fi
    crewtrace check "${baseline[@]}" -o report.html -o junit.xml
