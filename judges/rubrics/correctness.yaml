text: |
  Is the reply correct?
  Work out what was asked, then check the reply's final answer. If there is a reference, take it as the right answer;
  the reply may word it differently. A reply is not correct if it gives no answer, hedges between answers, or
  contradicts itself. Style and length do not matter.
reference: optional
schema:
  type: object
  properties:
    reason: {type: string, citations: true}
    correct: {type: boolean}
  required: [reason, correct]
  additionalProperties: false
