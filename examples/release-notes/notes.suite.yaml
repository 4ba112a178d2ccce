target: notes:crew

rules:
  the changes come from the log:
    calls: {tool: git_log, args: {version: {from: inputs}}}

cases:
  export: {inputs: {version: "1.4"}, expect: {output: {contains: CSV}}}
  dark mode: {inputs: {version: "1.5"}, expect: {output: {contains: dark mode}}}
  shortcuts: {inputs: {version: "1.6"}, expect: {output: {contains: shortcuts}}}
