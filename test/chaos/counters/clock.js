// Sets this thread's clock wrong by CHAOS_SKEW_MS. The service thread gets it by way of its `module` target.
const { now } = Date
const skewMs = Number(process.env.CHAOS_SKEW_MS ?? 0)
if (skewMs !== 0) Date.now = () => now() + skewMs
