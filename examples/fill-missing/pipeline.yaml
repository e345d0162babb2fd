# Asks about fifty firms in each request. Where the provider has no head count, a model estimates it.
# Start the provider first: python ../provider/provider.py
name: fill-missing

resources:
  directory:
    rest:
      base_url: "${PROVIDER_URL:-http://127.0.0.1:8765}"
      auth: {bearer: "${PROVIDER_KEY:-demo-key}"}
      batch_size: 50
      cache: 30d

source:
  files: {path: inbox, columns: {site: domain}}

steps:
  - rest:
      resource: directory
      method: POST
      path: /firms
      body: {domains: "{{ rows | map(attribute='site') | list }}"}
      split: $.firms
      match: {site: $.domain}
  - derive:
      stores: "(response->>'stores')::bigint"
      employees: "(response->>'employees')::bigint"
  - drop: response
  - python: {function: "headcount:fill"}

sink:
  delta: {path: lake/firms, mode: overwrite}
