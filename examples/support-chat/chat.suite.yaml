target: chat:Support
rules: rules/
cases:
  a question:
    inputs: {message: What was order A-17?}
    expect: {output: {contains: kettle}}
