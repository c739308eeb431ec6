/** The same counters, on whichever thread asks. They expire, so that a demo leaves a real Redis as it was. */
export function countersOf(engine) {
  const options = { expireAfter: '1h' }
  return {
    likes: engine.counter('likes', options),
    requests: engine.counter('requests', options),
    bytes: engine.counter('bytes', options),
  }
}
