/** By the id of the organisation. */
export const PLANS = new Map([
  [1, { name: 'acme', tokensPerMonth: Infinity }],
  [2, { name: 'globex', tokensPerMonth: 50_000_000 }],
  [3, { name: 'trial', tokensPerMonth: 20_000 }],
])

/** Dollars for one token. */
export const PRICES = { small: 0.000003, large: 0.000017 }
