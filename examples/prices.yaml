# Made-up prices. "rate" is what a team pays for a GPU-hour, and "cost" is what that hour costs you.
currency: USD
prices:
  - {model: a100, rate: 1.80, cost: 1.10}
  - {model: a100, qos: low, rate: 0.90}
  - {model: h100, rate: 3.20, cost: 2.30}
  - {model: h100, from: 2026-11-16, rate: 2.90}
