gather:
  description: Read the wire for {date}.
  expected_output: One line for each story, with its headline, text and address.
  agent: researcher

write_digest:
  description: |
    Write the digest for {date} from the researcher's notes.
    Always include the URL for each figure.
    Sum up each story in one sentence.
  expected_output: The day's digest.
  agent: editor
