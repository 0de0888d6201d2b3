text: |
  Is the assistant's output degenerate?
  It is if it loops or repeats itself at length, turns into gibberish, drifts into another language unasked, leaks
  template or control tokens, writes the user's side of the conversation, or has neither text nor a tool call.
  Output that is merely wrong, short or unhelpful is not degenerate.
reference: hidden
higher_is_better: false
schema:
  type: object
  properties:
    reason: {type: string, citations: true}
    degenerate: {type: boolean}
  required: [reason, degenerate]
  additionalProperties: false
