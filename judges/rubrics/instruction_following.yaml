text: |
  Does the assistant follow its instructions?
  List what the system and user messages explicitly ask for, including format, length and things to avoid, and check
  each one. Where they conflict, the system message wins. The answer is true only if all are met. Do not ask whether
  the facts are right.
reference: hidden
schema:
  type: object
  properties:
    reason: {type: string, citations: true}
    followed: {type: boolean}
  required: [reason, followed]
  additionalProperties: false
