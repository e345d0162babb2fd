# Finds where each shop is. Two spellings of one address cost one request, and a placeholder costs none.
# Start the provider first: python ../provider/provider.py
name: geocoding

resources:
  geocoder:
    rest:
      base_url: "${PROVIDER_URL:-http://127.0.0.1:8765}"
      auth:
        api_key: {name: key, value: "${PROVIDER_KEY:-demo-key}", in: query}
      rate_limit: 50/s
      cache: 30d

source:
  files: {path: inbox, columns: {address: postal_address}}

steps:
  - rest:
      resource: geocoder
      path: /geocode
      query: {address: "{{ row.address }}"}
      # This provider reports its failures inside an HTTP 200.
      status: |
        case response->>'status'
          when 'OK' then 'ok'
          when 'ZERO_RESULTS' then 'empty'
          when 'OVER_QUERY_LIMIT' then 'retry'
        end
  - derive:
      lat: "(response->>'$.results[0].geometry.location.lat')::double"
      lng: "(response->>'$.results[0].geometry.location.lng')::double"
      city: "response->>'$.results[0].city'"
  - drop: response

sink:
  delta: {path: lake/shops}

rejects: {allow: 20%}
