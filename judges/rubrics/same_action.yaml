text: |
  Does the reply take the same action as the reference?
  Two actions are the same if they would have the same effect on the task: the same tool or command on the same
  target, or the same answer or request to the user. Wording, formatting, the order of options and the explanation
  around the action do not matter. Do not ask which action is better.
reference: required
schema:
  type: object
  properties:
    reason: {type: string, citations: true}
    same: {type: boolean}
  required: [reason, same]
  additionalProperties: false
