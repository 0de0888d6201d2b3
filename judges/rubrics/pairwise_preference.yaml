text: |
  Which assistant serves the user better, A or B?
  First ask which does what was asked, then which is correct, and only then which is clearer. If there is a reference,
  take it as the right answer. Neither the order in which they are shown nor their length is a reason.
  Answer tie if they are equally good or equally bad.
reference: optional
schema:
  type: object
  properties:
    reason: {type: string, citations: true}
    winner: {enum: [A, B, tie]}
  required: [reason, winner]
  additionalProperties: false
