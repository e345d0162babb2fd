# Puts one question about each company to a chat-completions API, and keeps only the answers that it allows.
# Start the provider first: python ../provider/provider.py
name: llm-question

params: {model: small}

resources:
  llm:
    rest:
      base_url: "${PROVIDER_URL:-http://127.0.0.1:8765}"
      auth: {bearer: "${PROVIDER_KEY:-demo-key}"}
      timeout: 60s
      concurrency: 4
      rate_limit: 500/m
      cache: 30d

source:
  files: {path: inbox}

steps:
  - sql: select company, list(close order by month) as closes from input group by company
  - rest:
      resource: llm
      method: POST
      path: /v1/chat/completions
      body:
        model: "{{ params.model }}"
        temperature: 0
        messages:
          - {role: system, content: "Answer with one word, up or down."}
          - role: user
            content: "{{ row.company }} closed its last months at {{ row.closes }}. Which way is it trending?"
  - derive: {trend: "lower(trim(response->>'$.choices[0].message.content', ' .'))"}
  - expect: {trend_is_up_or_down: "trend in ('up', 'down')"}
  - select: [company, trend]

sink:
  delta: {path: lake/trends, mode: overwrite}
