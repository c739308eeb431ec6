// Every option of a throttler of @nestjs/throttler. Each set is the throttlers of a guard of its own.
const HOUR_MS = 3_600_000
const headersOf = (context) => context.switchToHttp().getRequest().headers
const isAnn = (context) => headersOf(context).user.startsWith('ann')

export const DEFAULTS = { ttl: HOUR_MS, limit: 3, getTracker: ({ headers }) => headers.user }

/** `deadline` is an hour after the test began. `route` is for `@Throttle`, and `module` for all of the throttlers. */
export const setsOf = (deadline) => ({
  defaults: {},
  text: { ttl: String(HOUR_MS), limit: '2', blockDuration: String(2 * HOUR_MS) },
  functions: {
    ttl: async (context) => (isAnn(context) ? 1 : 2) * HOUR_MS,
    limit: (context) => (isAnn(context) ? 2 : '5'),
    blockDuration: (context) => (isAnn(context) ? 3 : 1) * HOUR_MS,
  },
  'limit-by-request': { limit: (context) => headersOf(context).plan },
  'ttl-left': { ttl: () => deadline - Date.now() },
  'ttl-by-request': { ttl: (context) => headersOf(context).plan * HOUR_MS, blockDuration: 5 * HOUR_MS },
  'ttl-zero': { ttl: 0, limit: 1, blockDuration: HOUR_MS, shows: (answer) => answer['x-ratelimit-reset'] === '0 h' },
  'limit-zero': { limit: 0, blockDuration: 2 * HOUR_MS },
  'limit-fraction': { limit: 2.5 },
  'limit-infinity': { limit: Infinity, shows: (answer) => answer['x-ratelimit-limit'] === 'Infinity' },
  named: { name: 'burst', others: [{ name: 'daily', ttl: 24 * HOUR_MS, limit: 2 }] },
  skipIf: { limit: 1, skipIf: (context) => headersOf(context).plan === '2', ignoreUserAgents: [/bot/] },
  generateKey: { generateKey: () => 'everyone', limit: 7, setHeaders: false, module: { errorMessage: 'enough' } },
  ipv6SubnetPrefix: { getTracker: undefined, module: { ipv6SubnetPrefix: 48 } },
  Throttle: { route: { limit: 1, ttl: 2 * HOUR_MS, blockDuration: 4 * HOUR_MS } },
})

export const APART = {
  short: { limit: 1, ttl: 400 },
  'short-block': { limit: 1, blockDuration: 300 },
  'no-block': { limit: 1, blockDuration: 0 },
  'endless-block': { limit: 1, blockDuration: Infinity },
  corrected: { limit: 1, ttl: (context) => headersOf(context).hours * HOUR_MS },
}
