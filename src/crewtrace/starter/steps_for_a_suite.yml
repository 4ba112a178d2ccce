- name: Run and check the golden set
  id: check
  env:
    OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
  run: |
    baseline=()
    if [ -f baseline.json ]; then baseline=(--baseline baseline.json); fi
    %COMMAND% --repeat "$REPEATS" "${baseline[@]}" -o report.html -o junit.xml
