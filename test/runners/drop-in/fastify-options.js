// Every option of @fastify/rate-limit. Each set is given to a plugin of its own, and once more to a route.
const HOUR_MS = 3_600_000
const banned = ({ status }) => status === 403
/** Shows a callback's key to the client. */
const note = (name) => (request, key) => request.seen.push(`${name} ${key}`)

export const DEFAULTS = {
  max: 3,
  timeWindow: HOUR_MS,
  keyGenerator: ({ headers }) => headers.user,
  // The usual message has the time left, to the second.
  errorResponseBuilder: (_, { statusCode, ban, max }) => ({ statusCode, ban, max }),
}

/** `deadline` is an hour after the test began. */
export const setsOf = (deadline) => ({
  defaults: {},
  words: { timeWindow: '2 hours', enableDraftSpec: true, hook: 'preHandler', cache: 1, skipOnError: true },
  digits: { timeWindow: String(HOUR_MS), addHeaders: { 'retry-after': true }, addHeadersOnExceeding: {} },
  'max-function': { max: async (_, key) => (key.startsWith('ann') ? 2 : 5) },
  'max-function-of-text': { max: () => '2' },
  'max-fraction': { max: () => 2.5 },
  'max-zero': { max: 0 },
  'max-infinity': { max: () => Infinity, shows: (answer) => answer['x-ratelimit-limit'] === 'Infinity' },
  'timeWindow-function': { timeWindow: async (_, key) => (key.startsWith('ann') ? 1 : 2) * HOUR_MS },
  'timeWindow-function-of-text': { timeWindow: () => String(HOUR_MS) },
  'timeWindow-left': { timeWindow: () => deadline - Date.now() },
  'timeWindow-by-request': { max: 9, timeWindow: ({ headers }) => (headers.nth < 9 ? headers.plan : 4) * HOUR_MS },
  'timeWindow-zero': { max: 1, timeWindow: 0, shows: (answer) => answer['x-ratelimit-reset'] === '0 h' },
  ban: { ban: 2, onExceeding: note('under'), onExceeded: note('over'), onBanReach: note('ban'), shows: banned },
  'ban-zero': { ban: 0, shows: banned },
  allowList: { allowList: ['ann-allowList', 'ann-route-allowList'] },
  'allowList-function': { max: 1, allowList: async ({ headers }) => headers.plan === '2' },
  ipv6Subnet: { keyGenerator: undefined, ipv6Subnet: 48 },
  continueExceeding: { continueExceeding: true, timeWindow: ({ headers }) => headers.plan * HOUR_MS },
  exponentialBackoff: { exponentialBackoff: true },
  'exponentialBackoff-continueExceeding': { exponentialBackoff: true, continueExceeding: true },
})
