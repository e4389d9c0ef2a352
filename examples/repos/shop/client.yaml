path: /v1/quote
parameters: [sku, quantity]
