export interface Deferred<T> {
  promise: Promise<T>
  resolve: (value: T) => void
  reject: (error: Error) => void
}

/**
 * A class, since V8 learns from one burst to allocate a literal's objects in old space, where each then keeps
 * its promise and result alive through young collections (bench/suites/cache.js).
 */
class Resolvers<T> implements Deferred<T> {
  resolve!: (value: T) => void
  reject!: (error: Error) => void
  readonly promise = new Promise<T>((resolve, reject) => {
    this.resolve = resolve
    this.reject = reject
  })
}

/** `Promise.withResolvers`, which Node 20 lacks. */
export function deferred<T = void>(): Deferred<T> {
  return new Resolvers()
}
