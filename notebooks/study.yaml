# A study of the default local model, unattended: diptych run study.yaml
conversations: demo
store: results/study.db

endpoints:
  f16: {local: default, edition: F16}
  q4: {local: default, edition: Q4_K_M}

conditions:
  f16: {endpoint: f16, temperature: 0, max_tokens: 16}
  q4_k_m: {endpoint: q4, temperature: 0, max_tokens: 16}
  f16 salted: {endpoint: f16, temperature: 0, max_tokens: 16, salt: suffix}
noise_floor: true

scorers: [Contains]
margin: 0.1
report: results/study.html
