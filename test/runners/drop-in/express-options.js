// Every option of express-rate-limit and express-slow-down. Those with `slow` are for the latter.
const HOUR_MS = 3_600_000
const planOf = ({ headers }) => Number(headers.plan)
const delayed = ({ body }) => JSON.parse(body).delay > 0

export const DEFAULTS = { windowMs: HOUR_MS, keyGenerator: ({ headers }) => headers.user }

export const SETS = {
  defaults: {},
  max: { max: 2, headers: true, statusCode: 429, message: 'slow down', validate: false },
  'draft-6': { limit: 3, standardHeaders: true, legacyHeaders: false, windowMs: 3 * HOUR_MS },
  'draft-7': { limit: 3, standardHeaders: 'draft-7', retryAfter: 7200 },
  'draft-8': { limit: 3, standardHeaders: 'draft-8', identifier: 'api', passOnStoreError: true },
  text: { limit: '3', windowMs: String(HOUR_MS), standardHeaders: 'draft-8' },
  functions: {
    limit: async (request) => planOf(request),
    standardHeaders: 'draft-8',
    identifier: ({ headers }) => headers.plan,
    retryAfter: ({ rateLimit }) => rateLimit.used * 3600,
    message: ({ rateLimit }) => `hit ${rateLimit.used}`,
    skip: ({ headers }) => headers.plan === '4',
  },
  'function-of-text': { limit: ({ headers }) => headers.plan },
  fraction: { limit: 2.5 },
  zero: { limit: 0, validate: { limit: false } },
  infinity: { limit: Infinity, shows: ({ body }) => JSON.parse(body).used > 5 },
  handler: {
    limit: 2,
    requestPropertyName: 'quota',
    handler: ({ quota }, response) => response.status(429).json({ used: quota.used }),
  },
  skipFailedRequests: { limit: 2, skipFailedRequests: true },
  'skipFailedRequests-function': { limit: planOf, skipFailedRequests: true },
  skipSuccessfulRequests: { limit: 1, skipSuccessfulRequests: true },
  requestWasSuccessful: {
    limit: 1,
    skipSuccessfulRequests: true,
    requestWasSuccessful: ({ headers }) => headers.plan === '2',
  },
  ipv6Subnet: { keyGenerator: undefined, ipv6Subnet: 48 },
  'ipv6Subnet-function': { keyGenerator: undefined, ipv6Subnet: () => 64, limit: 2 },
  'getKey-resetKey': { limit: 1, managed: true },
  'getKey-resetKey-function': { limit: () => 1, managed: true },
  'resetKey-skipSuccessfulRequests': { limit: 1, skipSuccessfulRequests: true, managed: true },
  'slow-down': { slow: true, delayAfter: 2, delayMs: () => 1, shows: delayed },
  'slow-down-text': { slow: true, windowMs: String(HOUR_MS), delayAfter: '2', maxDelayMs: '2', shows: delayed },
  'slow-down-functions': {
    slow: true,
    delayAfter: planOf,
    delayMs: (used) => used,
    maxDelayMs: () => 6,
    skipFailedRequests: true,
    shows: delayed,
  },
}

export const SHORT = {
  short: { limit: 1, windowMs: 400 },
  'slow-down-short': { slow: true, windowMs: 400, delayMs: () => 1 },
}
