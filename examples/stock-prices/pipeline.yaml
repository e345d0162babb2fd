# From a company's name to its ticker, to its daily prices, to statistics by month.
# Start the provider first: python ../provider/provider.py
name: stock-prices

resources:
  market:
    rest:
      base_url: "${PROVIDER_URL:-http://127.0.0.1:8765}"
      auth: {bearer: "${PROVIDER_KEY:-demo-key}"}
      cache: 12h

source:
  files: {path: inbox, columns: {company: organization_name}}

steps:
  - name: find ticker
    rest: {resource: market, path: /search, query: {q: "{{ row.company }}"}, into: found}
  - derive: {ticker: "found->>'$.quotes[0].symbol'"}
  - filter: "ticker is not null"
  - dedupe: {key: ticker}
  - name: fetch prices
    rest: {resource: market, path: /prices, query: {symbol: "{{ row.ticker }}"}, into: prices}
  - sql: !include by_month.sql

sink:
  delta: {path: lake/monthly, mode: overwrite}
